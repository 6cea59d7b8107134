// Package host checks the operating system around the agent: its programs, its units and its namespace.
package host

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes/tool"
)

// StartedBySystemd reports whether this process belongs to a unit. systemd before 232 sets no
// INVOCATION_ID, but is the parent.
func StartedBySystemd() bool { return os.Getenv("INVOCATION_ID") != "" || os.Getppid() == 1 }

// ShuttingDown tells the end of the machine from the end of one unit.
func ShuttingDown(ctx context.Context) bool {
	if !tool.SystemdRunning() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, err := tool.Run(ctx, "systemctl", "is-system-running")
	answer, notRunning := errors.AsType[*tool.Error](err)
	return notRunning && answer.Output == "stopping"
}

// NeedRoot returns an error for any other user.
func NeedRoot(command string) error {
	if os.Geteuid() != 0 {
		return problem.New("`nodeagent %s` needs root", command).WithRemedy("run it with sudo")
	}
	return nil
}

// CheckMountNamespace returns an error if no service would see this process's mounts.
func CheckMountNamespace() error {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if inits, err := os.Readlink("/proc/1/ns/mnt"); err == nil && ours != inits && StartedBySystemd() {
		return problem.New("systemd started nodeagent in a private mount namespace, where no service would see its mounts").
			WithRemedy("take PrivateTmp, PrivateMounts, ProtectSystem, ProtectHome and the like out of the unit")
	}
	return nil
}

// CheckTools passes once, or fails for each program that the features need and that is missing.
func CheckTools(cfg *config.Config, features []node.Feature) (checks []node.Check) {
	packages := map[string]string{}
	for _, f := range features {
		if f.Tools != nil {
			maps.Copy(packages, f.Tools(cfg))
		}
	}
	if cfg.Hooks.Script != "" || len(node.Commands(cfg, features)) > 0 {
		packages["bash"], packages["tee"], packages["split"] = "bash", "coreutils", "coreutils"
	}
	programs := slices.Sorted(maps.Keys(packages))
	for _, program := range slices.DeleteFunc(slices.Clone(programs), tool.Exists) {
		checks = append(checks, node.Checked("tools", problem.New("%s is not on PATH", program).WithRemedy("install %s", packages[program]), ""))
	}
	if len(programs) > 0 && len(checks) == 0 {
		checks = append(checks, node.Checked("tools", nil, "%s", strings.Join(programs, ", ")))
	}
	return checks
}

// CheckUnits is for doctor.
func CheckUnits(ctx context.Context) (checks []node.Check) {
	if !tool.SystemdRunning() {
		return []node.Check{node.Unchecked("units", problem.New("systemd is not running").WithRemedy("have this machine's init start `nodeagent run` at each boot"))}
	}
	for _, unit := range []string{"nodeagent-volumes.service", "nodeagent.service", "nodeagent-watch.service"} {
		_, err := tool.Run(ctx, "systemctl", "is-enabled", unit)
		if err != nil {
			err = problem.New("it is not enabled, so a reboot would skip it").WithRemedy("run `nodeagent install`")
		}
		checks = append(checks, node.Checked(unit, err, "enabled"))
	}
	return checks
}

// minIOTimeout is the most that old kernels take, in seconds. The kernel's default is 30.
const minIOTimeout = 255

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
	shortest := slices.Min(timeouts)
	if shortest < minIOTimeout {
		return node.Checked(name, problem.New("at %d s, a pause in EBS can turn a filesystem read-only", shortest).WithRemedy("boot with nvme_core.io_timeout=4294967295"), "")
	}
	return node.Checked(name, nil, "%d s", shortest)
}

func attribute(path string) string {
	text, _ := os.ReadFile(path) // one that is absent reads as empty
	return strings.TrimSpace(string(text))
}
