package health

import (
	"testing"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

var (
	now      = time.Date(2026, 12, 25, 3, 0, 0, 0, time.UTC)
	settings = config.Health{Every: 10 * time.Second, Timeout: 10 * time.Second, Failures: 3}
)

func results(passes ...bool) (check state.Check) {
	for _, passed := range passes {
		check = tally(check, passed, settings, now)
	}
	return check
}

func TestDerive(t *testing.T) {
	launch := func(e *Evidence, run state.Run) {
		run.Phases = []state.RunPhase{{Name: "prepare"}}
		e.Facts.Launched, e.Saved.Runs = false, map[string]state.Run{"run": run}
	}
	for _, c := range []struct {
		want   string
		change func(*Evidence)
	}{
		{"healthy", func(*Evidence) {}},
		{"healthy", func(e *Evidence) { e.Facts.HasCheck, e.Watching, e.Live.Check = false, false, state.Check{} }},
		{"healthy: failing", func(e *Evidence) { e.Live.Check = results(true, false, false) }},
		{"healthy", func(e *Evidence) { e.Live.Check = results(false, false, false, true) }},
		{"healthy: failing", func(e *Evidence) { e.Live.Check = results(true, false, false, true, false, false) }},
		{"healthy", func(e *Evidence) { e.Now = now.Add(40 * time.Second) }},
		{"unhealthy: the check fails", func(e *Evidence) { e.Live.Check = results(true, false, false, false) }},
		{"unhealthy: volume data is full", func(e *Evidence) { e.Volumes[0].Condition, e.Watching = volumes.Full, false }},
		{"unknown: watch is not running", func(e *Evidence) { e.Watching = false }},
		{"unknown: the check has no result yet", func(e *Evidence) { e.Live.Check = state.Check{} }},
		{"unknown: the check has not passed yet", func(e *Evidence) { e.Live.Check = results(false) }},
		{"unknown: the last result of the check is too old", func(e *Evidence) { e.Now = now.Add(41 * time.Second) }},
		{"unknown: the last result of the check is too old", func(e *Evidence) { e.Now = now.Add(-time.Hour) }},
		{"leaving: detached", func(e *Evidence) { e.Live.Leaving = "detached" }},
		{"healthy: new", func(e *Evidence) { e.Facts.LaunchedAt = now.Add(-599 * time.Second) }},
		{"healthy", func(e *Evidence) { e.Facts.LaunchedAt = now.Add(-10 * time.Minute) }},
		{"healthy: drain failed new leader", func(e *Evidence) { e.Facts.LaunchedAt, e.Live.Leader, e.Handover.Failed = now, true, true }},
		{"healthy", func(e *Evidence) { e.Facts.HasCheck, e.Watching, e.Live.Leader = false, false, true }},
		{"starting: its name may point to another instance", func(e *Evidence) { e.Facts.HasName = true }},
		{"leaving: handing over", func(e *Evidence) { e.Handover.Step = state.Draining }},
		{"leaving: handed over", func(e *Evidence) { e.Handover.Step, e.Live.Leaving = state.HandedOver, ShuttingDown }},
		{"leaving: drain failed", func(e *Evidence) { e.Handover.Step = state.Refused }},
		{"leaving: drain failed", func(e *Evidence) { e.Handover = state.Handover{Step: state.TakingBack, Failed: true} }},
		{"starting", func(e *Evidence) { e.Handover.Step = state.TakingBack }},
		{"failed: run failed with exit 5 in phase prepare", func(e *Evidence) {
			launch(e, state.Run{Finished: now, ExitCode: 5})
			e.Handover = state.Handover{Step: state.TakingBack, Failed: true}
		}},
		{"starting", func(e *Evidence) { e.Saved.Pool = state.Entered }},
		{"starting: in phase prepare", func(e *Evidence) { launch(e, state.Run{}); e.Launching = true }},
		{"ready: i-1 i-2", func(e *Evidence) {
			launch(e, state.Run{})
			e.Launching, e.Ready, e.Live.Holders = true, true, []string{"i-1", "i-2"}
		}},
		// A second run that gave up says nothing about the first.
		{"ready", func(e *Evidence) {
			launch(e, state.Run{Finished: now, ExitCode: 4})
			e.Launching, e.Ready = true, true
		}},
		{"failed: run was killed in phase prepare", func(e *Evidence) {
			launch(e, state.Run{})
			e.Live.Launchers, e.Live.ReadySince = state.Processes{{PID: 7}}, now
		}},
		// A reboot cut it short, and its unit is about to start it again.
		{"starting", func(e *Evidence) { launch(e, state.Run{}) }},
		{"failed: run failed with exit 5 in phase prepare", func(e *Evidence) { launch(e, state.Run{Finished: now, ExitCode: 5}) }},
	} {
		e := Evidence{
			Now: now, Stored: state.Stored{Facts: state.Facts{Launched: true, HasCheck: true}, Live: state.Live{Check: results(true)}}, Watching: true,
			Volumes: []Volume{{Name: "data", Usage: volumes.Usage{Condition: volumes.Working}}},
		}
		c.change(&e)
		if got := (Snapshot{derive(e), e}).forTag().String(); got != c.want {
			t.Errorf("got %q, want %q, from %+v", got, c.want, e)
		}
	}
}

func TestWhenTheTagIsWritten(t *testing.T) {
	healthy := nodestate.Report{State: nodestate.Healthy}
	fresh := nodestate.Report{State: nodestate.Healthy, Reason: "new leader"}
	starting := func(reason string) nodestate.Report {
		return nodestate.Report{State: nodestate.Starting, Reason: reason}
	}
	for _, c := range []struct {
		was, is nodestate.Report
		age     time.Duration
		want    bool
	}{
		{healthy, healthy, 299 * time.Second, false},
		{healthy, healthy, 5 * time.Minute, true},
		{fresh, fresh, 29 * time.Second, false},
		{fresh, fresh, 30 * time.Second, true},
		{healthy, nodestate.Report{State: nodestate.Unhealthy}, 0, true},
		{starting("a"), healthy, 0, true},
		{starting(""), starting("a"), 0, true},
		{starting("a"), starting("b"), time.Second, false},
		{starting("a"), starting("b"), progressPace, true},
	} {
		if got := (published{c.was, now.Add(-c.age)}).needs(c.is, now); got != c.want {
			t.Errorf("%+v gives %t", c, got)
		}
	}
}
