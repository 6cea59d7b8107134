package host

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
)

// leastIOTimeout is the most that old kernels take, in seconds. The kernel's default is 30.
const leastIOTimeout = 255

// CheckIOTimeout reads each EBS disk's own timeout, which a udev rule may have raised, and the driver's
// only for want of those.
func CheckIOTimeout() node.Check {
	const name = "NVMe I/O timeout"
	var timeouts []uint64
	disks, _ := filepath.Glob("/sys/block/nvme*") // the pattern is valid
	for _, disk := range disks {
		milliseconds, err := strconv.ParseUint(attribute(disk+"/queue/io_timeout"), 10, 64)
		if err == nil && strings.HasPrefix(attribute(disk+"/device/serial"), "vol") {
			timeouts = append(timeouts, milliseconds/1000)
		}
	}
	if len(timeouts) == 0 {
		seconds, err := strconv.ParseUint(attribute("/sys/module/nvme_core/parameters/io_timeout"), 10, 64)
		if err != nil {
			return node.Unchecked(name, errors.New("the kernel has no nvme_core module loaded"))
		}
		timeouts = append(timeouts, seconds)
	}
	least := slices.Min(timeouts)
	if least < leastIOTimeout {
		return node.Checked(name, problem.New("at %d s, a pause in EBS can turn a filesystem read-only", least).WithRemedy("boot with nvme_core.io_timeout=4294967295"), "")
	}
	return node.Checked(name, nil, "%d s", least)
}

func attribute(path string) string {
	text, _ := os.ReadFile(path) // one that is absent reads as empty
	return strings.TrimSpace(string(text))
}
