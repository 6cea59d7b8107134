package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

const (
	hookTailLines = 8
	hookTailBytes = 4096
)

// Status is what this machine says about the node, with no network.
type Status struct {
	// OK means that the last run succeeded and every volume is in place.
	OK         bool   `json:"ok"`
	NodeID     string `json:"node_id"`
	InstanceID string `json:"instance_id"`
	Command    string `json:"command"`
	// State is never-run, running, succeeded, failed or killed.
	State        string         `json:"state"`
	Phase        string         `json:"phase"`
	Started      time.Time      `json:"started,omitzero"`
	Finished     time.Time      `json:"finished,omitzero"`
	WaitingFor   string         `json:"waiting_for,omitempty"`
	WaitingSince time.Time      `json:"waiting_since,omitzero"`
	Continued    bool           `json:"continued"`
	Volumes      []VolumeStatus `json:"volumes"`
	Timings      []Timing       `json:"timings"`
	ExitCode     int            `json:"exit_code"`
	Error        string         `json:"error,omitempty"`
	HookLog      []string       `json:"hook_log,omitempty"`
	NextStep     string         `json:"next_step,omitempty"`
}

// VolumeStatus is one configured volume as it is now.
type VolumeStatus struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Device     string `json:"device"`
	Mount      string `json:"mount"`
	InPlace    bool   `json:"in_place"`
	Filesystem string `json:"filesystem"`
	UsedBytes  uint64 `json:"used_bytes"`
	SizeBytes  uint64 `json:"size_bytes"`
}

// ReadStatus takes no lock, and so works during a run.
func ReadStatus() (*Status, error) {
	saved, err := store.Read()
	if err != nil {
		return nil, fmt.Errorf("%w; `nodeagent run` writes a new one", err)
	}
	s := &Status{NodeID: saved.NodeID, InstanceID: saved.InstanceID, State: "never-run", Continued: saved.Continued, Timings: []Timing{}}
	if s.Volumes, err = volumeStatuses(saved.Volumes); err != nil {
		return nil, err
	}
	if s.Command = telling(saved.Runs); s.Command != "" {
		s.describe(saved.Runs[s.Command])
	}
	inPlace := !slices.ContainsFunc(s.Volumes, func(v VolumeStatus) bool { return !v.InPlace })
	if s.OK = s.State == "succeeded" && inPlace; !s.OK {
		s.NextStep = s.advice(saved.Healthy)
	}
	return s, nil
}

func volumeStatuses(saved []state.Volume) ([]VolumeStatus, error) {
	places := make([]volumes.Place, len(saved))
	for i, v := range saved {
		places[i] = volumes.Place{Ready: volumes.Ready{ID: v.ID, Disk: v.Disk}, Mount: v.Mount}
	}
	usages, err := volumes.Inspect(places, nil)
	statuses := make([]VolumeStatus, len(usages))
	for i, u := range usages {
		v := saved[i]
		statuses[i] = VolumeStatus{v.Name, v.ID, u.Disk, v.Mount, u.Mounted || v.Mount == "" && u.Disk != "", u.Filesystem, u.Used, u.Size}
	}
	return statuses, err
}

// telling picks the command to report. That is the latest, but a good `attach` says nothing about a
// `run`, and no other command's success makes up for a `run` that has not succeeded.
func telling(runs map[string]state.Run) (command string) {
	last := func(run state.Run) time.Time {
		if run.Finished.IsZero() && alive(run.PID) {
			return time.Now().Add(time.Since(run.Started)) // of two at work, the first holds the locks
		}
		return cmp.Or(run.Finished, run.Started)
	}
	for name, run := range runs {
		if command == "" || last(run).After(last(runs[command])) {
			command = name
		}
	}
	succeeded := func(run state.Run) bool { return !run.Finished.IsZero() && run.ExitCode == exitDone }
	if run, ok := runs["run"]; ok && succeeded(runs[command]) && (command == "attach" || !succeeded(run)) {
		return "run"
	}
	return command
}

// alive compares names, since after a reboot the pid may be another program's.
func alive(pid int) bool {
	theirs, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	ours, _ := os.ReadFile("/proc/self/comm")
	return err == nil && pid != os.Getpid() && bytes.Equal(theirs, ours)
}

func (s *Status) describe(run state.Run) {
	s.Started, s.Finished, s.ExitCode, s.Error = run.Started, run.Finished, run.ExitCode, run.Error
	end := run.Finished
	if len(run.Phases) > 0 {
		last := run.Phases[len(run.Phases)-1]
		s.Phase, end = last.Name, cmp.Or(end, last.Started)
	}
	switch {
	case run.Finished.IsZero() && alive(run.PID):
		s.State, s.WaitingFor, s.WaitingSince, end = "running", run.WaitingFor, run.WaitingSince, time.Now()
	case run.Finished.IsZero():
		s.State = "killed"
	case run.ExitCode == exitDone:
		s.State = "succeeded"
	default:
		s.State = "failed"
	}
	if s.Timings = timings(run, end); run.ExitCode == exitHook {
		s.HookLog = hookLogTail()
	}
}

// hookLogTail is empty for a user who may not read the log.
func hookLogTail() []string {
	log, err := os.Open(hookLogPath)
	if err != nil {
		return nil
	}
	defer log.Close()
	_, _ = log.Seek(-hookTailBytes, io.SeekEnd) // a shorter log is read from its start
	tail, _ := io.ReadAll(log)
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	return lines[max(0, len(lines)-hookTailLines):]
}

func (s *Status) advice(wasHealthy bool) string {
	switch {
	case s.State == "never-run":
		return "run `nodeagent run`, or look at `journalctl -u nodeagent` if it should have run"
	case s.State == "running":
		return "wait, or follow it with `journalctl -f -u 'nodeagent*'`"
	case s.State == "killed":
		return "run `nodeagent run` again, which is always safe"
	case s.State == "succeeded":
		return "run `nodeagent attach` to put the volumes back in place"
	case s.ExitCode == exitBadInput:
		return "correct the config or the script, check it with `nodeagent validate`, and run again"
	case s.ExitCode == exitRefused:
		return "take a snapshot of the volume, then follow the error's advice; a new instance would be refused too"
	case s.ExitCode == exitHook && wasHealthy && s.Command == "run":
		return "read " + hookLogPath + ", fix the cause, and run `nodeagent run --rerun-hooks`"
	case s.ExitCode == exitHook:
		return "read " + hookLogPath + ", fix the cause, and run `nodeagent run` again"
	}
	return "run `nodeagent doctor`, fix the cause, and run again"
}
