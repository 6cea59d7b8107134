package state

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Process names one process of this boot.
type Process struct {
	PID int `json:"pid"`
	// Started tells it from a later process with the same id.
	Started string `json:"started"`
}

// Alive is false for the zero value.
func (p Process) Alive() bool {
	_, started := readProcess(p.PID)
	return started != "" && started == p.Started
}

// Processes are those that do one job.
type Processes []Process

// Alive reports whether any is.
func (all Processes) Alive() bool { return slices.ContainsFunc(all, Process.Alive) }

// WithoutSelf also drops those that have died.
func (all Processes) WithoutSelf() Processes {
	return slices.DeleteFunc(all, func(p Process) bool { return p.PID == os.Getpid() || !p.Alive() })
}

// WithSelf also drops those that have died.
func (all Processes) WithSelf() Processes {
	_, started := readProcess(os.Getpid())
	return append(all.WithoutSelf(), Process{os.Getpid(), started})
}

// Running reports whether a command has not ended. It compares names, since after a reboot the id may be
// another program's.
func (r Run) Running() bool {
	theirs, _ := readProcess(r.PID)
	ours, _ := readProcess(os.Getpid())
	return r.Finished.IsZero() && r.PID != os.Getpid() && theirs != "" && theirs == ours
}

// readProcess returns nothing for a process that has ended, reaped or not.
func readProcess(pid int) (name, started string) {
	name, fields := readStat(pid)
	if len(fields) < 20 || fields[0] == "Z" {
		return "", ""
	}
	return name, fields[19]
}

// isStopped reports whether a signal has stopped a process.
func isStopped(pid int) bool {
	_, fields := readStat(pid)
	return len(fields) > 0 && fields[0] == "T"
}

// readStat splits proc_pid_stat(5) after the name, which may hold anything. The state is the first field.
func readStat(pid int) (name string, fields []string) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	start, end := strings.IndexByte(string(stat), '('), strings.LastIndexByte(string(stat), ')')
	if err != nil || end < 0 {
		return "", nil
	}
	return string(stat[start+1 : end]), strings.Fields(string(stat[end+1:]))
}
