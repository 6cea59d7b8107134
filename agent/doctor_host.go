package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"nodeagent/volumes/tool"
)

// leastIOTimeout is the most that old kernels take, in seconds. The kernel's default is 30.
const leastIOTimeout = 255

func (d *doctor) checkTools() {
	packages := map[string]string{}
	need := func(name string, programs ...string) {
		for _, program := range programs {
			packages[program] = name
		}
	}
	if d.config.Hooks.Script != "" {
		need("bash", "bash")
		need("coreutils", "tee")
	}
	for _, v := range d.config.Volumes {
		if v.Mount == "" {
			continue
		}
		need("util-linux", "blkid", "mount")
		if v.Filesystem == "xfs" {
			need("xfsprogs", "mkfs.xfs", "xfs_growfs")
		} else {
			need("e2fsprogs", "mkfs.ext4", "e2fsck", "resize2fs")
		}
	}
	programs := slices.Sorted(maps.Keys(packages))
	missing := slices.DeleteFunc(slices.Clone(programs), tool.Exists)
	for _, program := range missing {
		d.report("tools", Fail, fmt.Errorf("%s is not on PATH; install %s", program, packages[program]))
	}
	if len(programs) > 0 && len(missing) == 0 {
		d.check("tools", nil, "%s", strings.Join(programs, ", "))
	}
}

func (d *doctor) checkUnits(ctx context.Context) {
	if !tool.SystemdRunning() {
		d.unknown("units", errors.New("systemd is not running; have this machine's init start `nodeagent run` at each boot"))
		return
	}
	for _, unit := range []string{"nodeagent-volumes.service", "nodeagent.service", "nodeagent-watch.service"} {
		_, err := tool.Run(ctx, "systemctl", "is-enabled", unit)
		if err != nil {
			err = errors.New("it is not enabled, so a reboot would skip it; run `nodeagent install`")
		}
		d.check(unit, err, "enabled")
	}
}

func (d *doctor) checkIOTimeout() {
	const name = "NVMe I/O timeout"
	if len(d.config.Volumes) == 0 {
		return
	}
	text, err := os.ReadFile("/sys/module/nvme_core/parameters/io_timeout")
	if err != nil {
		d.unknown(name, errors.New("the kernel has no nvme_core module loaded"))
		return
	}
	seconds, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	if err == nil && seconds < leastIOTimeout {
		err = fmt.Errorf("at %d s, a pause in EBS can turn a filesystem read-only; boot with nvme_core.io_timeout=4294967295", seconds)
	}
	d.check(name, err, "%d s", seconds)
}
