package hooks

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
)

// A process is what /proc says of one.
type process struct {
	parent, session int
	// started is in clock ticks since the boot.
	started uint64
}

func procPath(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

func listPIDs() []int {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// readProcess reports false for a process that has ended, reaped or not.
func readProcess(pid int) (process, bool) {
	stat, _ := os.ReadFile(procPath(pid, "stat"))
	// The fields of proc_pid_stat(5) from the third on; the second may hold spaces.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	// A process whose main thread has exited shows as a zombie while its other threads run.
	if len(fields) < 20 || fields[0] == "Z" && fields[17] == "1" {
		return process{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	session, _ := strconv.Atoi(fields[3])
	started, _ := strconv.ParseUint(fields[19], 10, 64)
	return process{parent, session, started}, true
}

// inContainer reports whether a process is known to be in another pid namespace than the agent.
func inContainer(pid int) bool {
	theirs, err := os.Readlink(procPath(pid, "ns/pid"))
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return err == nil && theirs != ours
}

// A mark tells which function or command a process came from. It is the process's timer slack: the
// nanoseconds by which the kernel may wake it late, 50,000 by default. A somewhat lower value changes
// nothing that matters, and every child inherits it.
//
// Nothing else lasts as well. A session is left by setsid, a parent by a double fork, and the environment
// and the resource limits by su. The cgroup belongs to systemd, and a container may have none.
//
// Zero means none: the kernel is older than 4.6, or the agent lacks CAP_SYS_NICE.
type mark int

// newMark is odd, as nobody's own setting is. Quiet commands, which are many, never share one with the rest.
func newMark(quiet bool) mark {
	m := mark(10_001 + 4*rand.N(10_000))
	if quiet {
		return m + 2
	}
	return m
}

func readMark(pid int) mark {
	text, _ := os.ReadFile(procPath(pid, "timerslack_ns"))
	value, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return mark(value)
}

// setMark returns the mark, or zero if it did not take.
func setMark(pid int, m mark) mark {
	if err := os.WriteFile(procPath(pid, "timerslack_ns"), []byte(strconv.Itoa(int(m))), 0); err != nil || readMark(pid) != m {
		return 0
	}
	return m
}
