package agent

import (
	"cmp"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/exitcode"
	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

const (
	hookTailLines = 8
	hookTailBytes = 4096
)

// Status is what this machine says about the node, with no network.
type Status struct {
	// OK means that the last run succeeded, every volume works, and the check, if there is one, passes.
	OK         bool   `json:"ok"`
	NodeID     string `json:"node_id"`
	InstanceID string `json:"instance_id"`
	// Health is the node's state: starting, ready, healthy, unhealthy, failed, leaving or unknown.
	Health       string `json:"health"`
	HealthReason string `json:"health_reason,omitempty"`
	// Leader means that health.leader succeeds.
	Leader bool `json:"leader"`
	// InReserveFor names the instance that this one has handed its volumes to, while it may take them back.
	InReserveFor string `json:"in_reserve_for,omitempty"`
	Command      string `json:"command"`
	// State is the command's: never-run, running, succeeded, failed or killed.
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
	// LastBackup is when the newest complete set was made, and BackupError why the latest attempt failed.
	LastBackup  time.Time `json:"last_backup,omitzero"`
	BackupError string    `json:"backup_error,omitempty"`
	// BackupWarning is why an old set could not be deleted.
	BackupWarning string `json:"backup_warning,omitempty"`
	// BackupCopy is nil without backup.copy.
	BackupCopy *BackupCopyStatus `json:"backup_copy,omitempty"`
	// Files lists those of the config's files that are stale, or whose on_change is owed.
	Files []FileStatus `json:"files,omitempty"`

	snapshot health.Snapshot
}

// Metrics returns the status in Prometheus's text format.
func (s *Status) Metrics() []byte { return s.snapshot.Metrics() }

// BackupCopyStatus is how the copies in the other region are going.
type BackupCopyStatus struct {
	Region string `json:"region"`
	// Newest is the time of the newest set that has a complete copy, and UncopiedSince that of the next set.
	Newest        time.Time `json:"newest,omitzero"`
	UncopiedSince time.Time `json:"uncopied_since,omitzero"`
	Error         string    `json:"error,omitempty"`
}

// FileStatus is a file that needs a look. It does not make the node unhealthy.
type FileStatus = files.Fault

// Timing is how long one phase of a run took.
type Timing struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// Duration is Seconds, to the millisecond.
func (t Timing) Duration() time.Duration {
	return time.Duration(t.Seconds * float64(time.Second)).Round(time.Millisecond)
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
	// AvailableBytes is what an ordinary user can still write.
	AvailableBytes uint64 `json:"available_bytes"`
	// Condition is ok, missing, dead, read-only or full. Problem explains any but the first.
	Condition string `json:"condition"`
	Problem   string `json:"problem,omitempty"`
}

// ReadStatus takes no lock, and so works during a run.
func ReadStatus() (*Status, error) {
	now, err := health.Read(state.System)
	if err != nil {
		return nil, err
	}
	s := &Status{
		NodeID: now.Saved.NodeID, InstanceID: now.Saved.InstanceID, Health: string(now.State), HealthReason: now.Reason,
		Command: latestCommand(now.Saved.Runs), State: "never-run", Continued: now.Saved.Continued,
		Volumes: volumeStatuses(now.Volumes), Timings: []Timing{},
		LastBackup: now.Live.Backup.Newest, BackupError: now.Live.Backup.Error, BackupWarning: now.Live.Backup.PruneError, snapshot: now,
	}
	if b := now.Live.Backup; b.CopyRegion != "" {
		s.BackupCopy = &BackupCopyStatus{b.CopyRegion, b.NewestCopy, b.UncopiedSince, b.CopyError}
	}
	s.Leader, s.Files = now.Leads(), files.Faults(state.System, s.InstanceID)
	if now.Phase() == state.InReserve {
		s.InReserveFor = now.Handover.NewInstance
	}
	if s.Command != "" {
		s.describe(now.Saved.Runs[s.Command])
	}
	working := !slices.ContainsFunc(now.Volumes, func(v health.Volume) bool { return v.Condition != volumes.Working })
	// A node on which only `attach` has run, and has succeeded, is still starting.
	s.OK = s.State == "succeeded" && working && (now.State == nodestate.Healthy || now.State == nodestate.Starting && s.Command == "attach")
	if !s.OK {
		s.NextStep = s.advice()
	}
	return s, nil
}

func volumeStatuses(all []health.Volume) []VolumeStatus {
	statuses := make([]VolumeStatus, len(all))
	for i, v := range all {
		statuses[i] = VolumeStatus{
			Name: v.Name, ID: v.ID, Device: v.Disk, Mount: v.Mount, InPlace: v.Mounted || v.Mount == "" && v.Condition == volumes.Working,
			Filesystem: v.Filesystem, UsedBytes: v.Used, SizeBytes: v.Size, AvailableBytes: v.Available, Condition: string(v.Condition),
		}
		if v.Problem != nil {
			statuses[i].Problem, _ = problem.Parts(v.Problem)
		}
	}
	return statuses
}

// latestCommand picks the command to report. That is the latest, but a good `attach` says nothing about a
// `run`, and no other command's success makes up for a `run` that has not succeeded.
func latestCommand(runs map[string]state.Run) (command string) {
	last := func(run state.Run) time.Time {
		if run.Running() {
			return time.Now().Add(time.Since(run.Started)) // of two at work, the first holds the locks
		}
		return cmp.Or(run.Finished, run.Started)
	}
	for name, run := range runs {
		if command == "" || last(run).After(last(runs[command])) {
			command = name
		}
	}
	if run, ok := runs["run"]; ok && runs[command].Succeeded() && (command == "attach" || !run.Succeeded()) {
		return "run"
	}
	return command
}

func (s *Status) describe(run state.Run) {
	s.Started, s.Finished, s.ExitCode, s.Error, s.Phase = run.Started, run.Finished, run.ExitCode, run.Error, run.Phase()
	end := run.Finished
	switch {
	case run.Running():
		s.State, s.WaitingFor, s.WaitingSince, end = "running", run.WaitingFor, run.WaitingSince, time.Now()
	case run.Finished.IsZero():
		s.State = "killed"
		if len(run.Phases) > 0 {
			end = run.Phases[len(run.Phases)-1].Started
		}
	case run.Succeeded():
		s.State = "succeeded"
	default:
		s.State = "failed"
	}
	for i, took := range run.Durations(end) {
		s.Timings = append(s.Timings, Timing{run.Phases[i].Name, took.Seconds()})
	}
	if run.ExitCode == exitcode.Hook {
		s.HookLog = hookLogTail()
	}
}

// hookLogTail is empty for a user who may not read the log.
func hookLogTail() []string {
	log, err := os.Open(node.HookLogPath)
	if err != nil {
		return nil
	}
	defer log.Close()
	_, _ = log.Seek(-hookTailBytes, io.SeekEnd) // a shorter log is read from its start
	tail, _ := io.ReadAll(log)
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	return lines[max(0, len(lines)-hookTailLines):]
}

func (s *Status) advice() string {
	switch {
	case s.InReserveFor != "":
		return "wait for `nodeagent roll`, or run it again; to take the volumes back by hand, end " + s.InReserveFor + " and remove the tag " + nodestate.HandoverTag
	case s.State == "never-run":
		return "run `nodeagent run`, or look at `journalctl -u nodeagent` if it should have run"
	case s.State == "running":
		return "wait, or follow it with `journalctl -f -u 'nodeagent*'`"
	case s.State == "killed":
		return "run `nodeagent run` again, which is always safe"
	case s.State == "succeeded":
		return cmp.Or(s.snapshot.Remedy(), "run `nodeagent run` to bring the node back")
	case s.ExitCode == exitcode.BadInput:
		return "correct the config or the script, check it with `nodeagent validate`, and run again"
	case s.ExitCode == exitcode.Refused:
		return "take a snapshot of the volume, then follow the error's advice; a new instance would be refused too"
	case s.ExitCode == exitcode.Hook:
		return "read " + node.HookLogPath + ", fix the cause, and run `nodeagent run` again"
	}
	return "run `nodeagent doctor`, fix the cause, and run again"
}
