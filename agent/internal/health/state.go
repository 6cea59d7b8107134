// Package health derives the node's one state, runs its check, and reports the state in a tag and as metrics.
package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// The reasons for leaving that more than one package gives.
const (
	HandingOver  = "handing over"
	ShuttingDown = "the instance is shutting down"
)

// Snapshot is the node as it is now.
type Snapshot struct {
	nodestate.Report
	Evidence
}

// Evidence is all that the state is derived from.
type Evidence struct {
	Now time.Time
	state.Stored
	Volumes []Volume
	// Watching and Launching say whether a `watch` and a `run` are alive.
	Watching, Launching bool
	// Ready means that a `run` waits only for another instance to let go.
	Ready bool
}

// Volume is a disk that the node should have, as the kernel shows it now.
type Volume struct {
	Name, ID, Mount string
	// WasHere means that it has been in use on this instance.
	WasHere bool
	volumes.Usage
}

// Read needs no network, no privilege and no lock.
func Read(store state.Store) (Snapshot, error) { return read(store, true) }

func read(store state.Store, volumesEvenIfLeaving bool) (Snapshot, error) {
	// To a reader, a damaged file is news. A run starts afresh.
	if _, err := store.Read(); errors.Is(err, state.ErrDamaged) {
		return Snapshot{}, problem.New("%w", err).WithRemedy("`nodeagent run` writes a new state file")
	}
	stored := store.Load("")
	if stored.Err != nil {
		return Snapshot{}, stored.Err
	}
	e := Evidence{Now: time.Now(), Stored: stored, Watching: stored.Live.Watchers.Alive(), Launching: stored.Live.Launchers.Alive(), Ready: stored.Live.Ready()}
	if stored.Phase().Away() && !volumesEvenIfLeaving {
		return Snapshot{derive(e), e}, nil
	}
	known := e.Saved.Volumes
	if e.Facts.InstanceStore != nil {
		known = append(slices.Clip(known), *e.Facts.InstanceStore)
	}
	places := make([]volumes.Place, len(known))
	readOnly := meantReadOnly(e)
	for i, v := range known {
		places[i] = volumes.Place{Ready: volumes.Ready{ID: v.ID, Disk: v.Disk}, Mount: v.Mount, ReadOnly: slices.Contains(readOnly, v.Name)}
	}
	usages, err := volumes.Check(places)
	if err != nil {
		return Snapshot{}, err
	}
	for i, v := range known {
		e.Volumes = append(e.Volumes, Volume{v.Name, v.ID, v.Mount, v.Disk != "", usages[i]})
	}
	return Snapshot{derive(e), e}, nil
}

// meantReadOnly names the volumes whose options say ro. The first release did not record that, so
// after it the config is asked. Without that either, read-only is no fault, as in that release.
func meantReadOnly(e Evidence) (names []string) {
	if e.Facts.KnowsConfig || len(e.Saved.Volumes) == 0 {
		return e.Facts.ReadOnly
	}
	cfg, err := config.Load(config.DefaultPath)
	for i, v := range e.Saved.Volumes {
		if err != nil || len(cfg.Volumes) != len(e.Saved.Volumes) || cfg.Volumes[i].ReadOnly() {
			names = append(names, v.Name)
		}
	}
	return names
}

// derive is the one place that says which state a node is in. It is a pure function.
func derive(e Evidence) nodestate.Report {
	leaving := func(reason string) nodestate.Report {
		return nodestate.Report{State: nodestate.Leaving, Reason: reason}
	}
	switch phase := e.Phase(); {
	case phase == state.InReserve:
		return leaving(nodestate.HandedOver)
	case phase == state.Leaving:
		return leaving(cmp.Or(e.Live.Leaving, HandingOver))
	case e.Handover.Step == state.Refused:
		return leaving(nodestate.DrainFailed)
	case phase == state.Serving:
		return deriveServing(e)
	}
	launch := deriveLaunch(e)
	if e.Handover.Step == state.TakingBack && e.Handover.Failed && launch.State == nodestate.Starting {
		return leaving(nodestate.DrainFailed)
	}
	return launch
}

func deriveServing(e Evidence) nodestate.Report {
	report := func(s nodestate.State, format string, args ...any) nodestate.Report {
		return nodestate.Report{State: s, Reason: fmt.Sprintf(format, args...)}
	}
	check := e.Live.Check
	faulty := slices.IndexFunc(e.Volumes, func(v Volume) bool { return v.Condition != volumes.Working })
	switch {
	// An older `watch` or `detach` leaves only this trace.
	case faulty >= 0 && e.Volumes[faulty].Condition == volumes.Missing && !e.Saved.Departures[e.Volumes[faulty].ID].IsZero():
		return report(nodestate.Leaving, "detached")
	case faulty >= 0:
		return report(nodestate.Unhealthy, "volume %s is %s", e.Volumes[faulty].Name, e.Volumes[faulty].Condition)
	case e.nameLost():
		return report(nodestate.Starting, "its name may point to another instance")
	// A command that was given another config does not silence the check that `watch` runs.
	case !e.Facts.HasCheck && (!e.Watching || check.At.IsZero()):
		return healthy(e)
	case !e.Watching:
		return report(nodestate.Unknown, "watch is not running")
	case check.At.IsZero():
		return report(nodestate.Unknown, "the check has no result yet")
	case e.Now.Sub(check.At).Abs() > check.Lasts:
		return report(nodestate.Unknown, "the last result of the check is too old")
	case check.Failing:
		return report(nodestate.Unhealthy, "the check fails")
	case !check.Passed:
		return report(nodestate.Unknown, "the check has not passed yet")
	}
	return healthy(e)
}

// nameLost is true from when the volumes have been away until a run has written the record again.
func (e Evidence) nameLost() bool { return e.Facts.HasName && e.Facts.DNSRecord == "" }

// Leads reports whether health.leader has succeeded since the check last passed.
func (e Evidence) Leads() bool {
	return e.Live.Leader && e.Watching && e.Phase() == state.Serving
}

func healthy(e Evidence) nodestate.Report {
	var words []string
	if e.Handover.Failed {
		words = append(words, nodestate.DrainFailed)
	}
	if e.Watching && e.Live.Check.Failures > 0 {
		words = append(words, nodestate.WordFailing)
	}
	if e.Leads() {
		words = append(words, nodestate.WordLeader)
	}
	return nodestate.Report{State: nodestate.Healthy, Reason: strings.Join(words, " ")}
}

// forTag adds the one word that is no news to a person.
func (s Snapshot) forTag() nodestate.Report {
	r := s.Report
	if r.State == nodestate.Healthy && s.Now.Sub(s.Facts.LaunchedAt).Abs() < nodestate.NewFor {
		before, leads := strings.CutSuffix(r.Reason, nodestate.WordLeader)
		if r.Reason = strings.TrimSpace(strings.TrimSpace(before) + " " + nodestate.WordNew); leads {
			r.Reason += " " + nodestate.WordLeader
		}
	}
	return r
}

func deriveLaunch(e Evidence) nodestate.Report {
	command := "run"
	if _, ok := e.Saved.Runs[command]; !ok {
		command = "attach"
	}
	run := e.Saved.Runs[command]
	phase := cmp.Or(run.Phase(), "identity")
	switch {
	case e.Launching && e.Ready:
		return nodestate.Report{State: nodestate.Ready, Reason: strings.Join(e.Live.Holders, " ")}
	case e.Launching && phase == "identity":
		return nodestate.Report{State: nodestate.Starting}
	case e.Launching:
		return nodestate.Report{State: nodestate.Starting, Reason: cmp.Or(e.Live.NotReady, "in phase "+phase)}
	case len(e.Live.Launchers) > 0:
		return nodestate.Report{State: nodestate.Failed, Reason: "run was killed in phase " + phase}
	// `restore` looks for the word "retired".
	case strings.Contains(run.Error, volumes.MixedVolumes):
		return nodestate.Report{State: nodestate.Failed, Reason: "restored and retired volumes are mixed"}
	case !run.Finished.IsZero() && !run.Succeeded():
		return nodestate.Report{State: nodestate.Failed, Reason: fmt.Sprintf("%s failed with exit %d in phase %s", command, run.ExitCode, phase)}
	}
	return nodestate.Report{State: nodestate.Starting}
}

// JoinLaunchers counts this process as launching the node, until leave is called.
func JoinLaunchers(store state.Store) (leave func()) {
	// Failing to say so makes a launch look like none, which is never `ready` or `healthy`.
	_ = store.UpdateLive(func(l *state.Live) {
		if !l.Launchers.Alive() {
			l.Prepared, l.ReadySince, l.NotReady = nil, time.Time{}, ""
		}
		l.Launchers = l.Launchers.WithSelf()
	})
	return func() { _ = store.UpdateLive(func(l *state.Live) { l.Launchers = l.Launchers.WithoutSelf() }) }
}
