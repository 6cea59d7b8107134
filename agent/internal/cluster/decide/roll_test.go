package decide

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
)

// An event is what every read shows for some time, and what the command must come to meanwhile.
type event struct {
	// groups are db-0, db-1 and so on, as parseGroup takes them. With none, the read fails.
	groups []string
	// lasts is how long the reads show it, at one a second. Zero is a single read.
	lasts time.Duration
	// want is a part of the first action or of the command's end. If it is empty, there must be neither.
	want string
}

// parseGroup reads "CAPACITY; MEMBER; MEMBER", where a member is "ID VERSION LIFECYCLE FLAGS [STATE [REASON]]".
// Its flags are v for the node's volume, p for protection and h for the handover tag, or - for none. The group launches version 2.
func parseGroup(name, text string, now time.Time) view.Group {
	parts := strings.Split(text, "; ")
	g := view.Group{
		Name: name, Min: 1, Max: 2, Desired: int(parts[0][0] - '0'), Tags: map[string]string{view.ClusterTag: "db"},
		Launch: view.Launch{{Source: view.Source{Template: "lt", Version: "2"}}},
	}
	for _, part := range parts[1:] {
		words := strings.Fields(part)
		m := view.Member{ID: words[0], LaunchedFrom: view.Source{Template: "lt", Version: words[1]}, Lifecycle: words[2], Health: "Healthy"}
		m.Listed, m.Protected = true, strings.Contains(words[3], "p")
		if strings.Contains(words[3], "v") {
			m.DataVolumes = []string{"vol-" + name}
		}
		if strings.Contains(words[3], "h") {
			m.HandoverTo = "i-new"
		}
		if len(words) > 4 {
			m.Report, m.Written = nodestate.Report{State: nodestate.State(words[4]), Reason: strings.Join(words[5:], " ")}, now
		}
		g.Members = append(g.Members, m)
	}
	return g
}

func (e event) view(q view.Query, now time.Time) view.View {
	v := view.View{Query: q, Now: now, Hooks: map[string]view.LifecycleHooks{}, Launches: map[string][]view.Activity{}}
	if e.groups == nil {
		v.Unknown = errors.New("throttled")
	}
	for i, text := range e.groups {
		text, activity, _ := strings.Cut(text, " with ")
		g := parseGroup(fmt.Sprint("db-", i), text, now)
		if activity != "its activities unread" {
			v.Launches[g.Name] = []view.Activity{{InProgress: activity == "a launch in progress"}}
		}
		v.Groups, v.Hooks[g.Name] = append(v.Groups, g), view.LifecycleHooks{Launch: []string{"launch"}, Terminate: []string{"drain"}}
	}
	return v
}

// play has AWS accept every action.
func play(t *testing.T, command Command, events []event, volumes ...backupset.Volume) {
	t.Helper()
	now := time.Date(2026, 12, 25, 3, 0, 0, 0, time.UTC)
	for i, e := range events {
		var step Step
		for end := now.Add(e.lasts); step.Action == nil && !step.Done && !now.After(end); now = now.Add(time.Second) {
			v := e.view(command.Query(), now)
			v.Volumes = volumes
			step = command.Decide(v, nil)
		}
		got := ""
		switch {
		case step.Action != nil:
			got = step.Action.String()
			command.Record(*step.Action, Result{Outcome: Accepted, At: now})
		case step.Err != nil:
			got = "fails: " + step.Err.Error()
		case step.Done:
			got = "succeeds"
		}
		if !strings.Contains(got, e.want) || e.want == "" && got != "" {
			t.Fatalf("event %d came to %q, waiting for %q; want %q", i+1, got, step.Waiting, e.want)
		}
	}
}

func TestRollDecisions(t *testing.T) {
	const (
		awhile  = 20 * time.Second
		old     = "1; i-old 1 InService v healthy"
		peer    = "1; i-peer 1 InService v healthy"
		renewed = "1; i-new 2 InService v healthy new"
		reserve = "2; i-old 1 InService ph leaving handed over; "
	)
	shows := func(groups ...string) []string { return groups }
	begins := event{shows(old, peer), awhile, "terminate i-old"}
	for name, test := range map[string]struct {
		options RollOptions
		events  []event
	}{
		"the next node waits for the soak": {events: []event{
			begins, {shows(renewed, peer), 55 * time.Second, ""}, {shows(renewed, peer), awhile, "terminate i-peer"},
		}},
		"a failing check starts the soak again": {events: []event{
			begins, {shows(renewed, peer), 50 * time.Second, ""}, {shows("1; i-new 2 InService v healthy failing", peer), 0, ""},
			{shows(renewed, peer), 55 * time.Second, ""}, {shows(renewed, peer), awhile, "terminate i-peer"},
		}},
		"one read of ill health ends nothing, and two do": {events: []event{
			begins, {shows(renewed, peer), awhile, ""}, {shows("1; i-new 2 InService v unhealthy", peer), 0, ""}, {shows(renewed, peer), awhile, ""},
			{shows("1; i-new 2 InService v unhealthy", peer), time.Second, "did not stay healthy"},
		}},
		"a peer in Standby holds the gate": {options: RollOptions{Selection: Selection{Groups: []string{"db-0"}}}, events: []event{
			{shows(old, "0; i-peer 1 Standby v healthy"), time.Minute, ""}, begins,
		}},
		"a peer that is scaled to zero after the start is down": {events: []event{
			{shows(old, peer, "1; i-third 1 InService v healthy"), awhile, "terminate i-old"}, {shows(renewed, peer, "0"), 3 * time.Minute, ""},
		}},
		"no failed read comes between the two that open the gate": {events: []event{
			{shows(old, "1; i-peer 1 InService v healthy failing"), 0, ""}, {shows(old, peer), 0, ""}, {nil, 0, ""}, {shows(old, peer), 0, ""},
			{nil, 0, ""}, {shows(old, peer), 0, ""}, {nil, time.Minute, ""}, {shows(old, peer), 0, ""}, begins,
		}},
		"a silent replacement must hold the volumes": {events: []event{
			begins, {shows("1; i-new 2 InService -", peer), 2 * time.Minute, ""}, {shows("1; i-new 2 InService v", peer), awhile, "terminate i-peer"},
		}},
		"the leader goes last":      {events: []event{{shows(old+" leader", peer), awhile, "terminate i-peer"}}},
		"a stuck node goes first":   {events: []event{{shows(old, "1; i-peer 1 Pending:Wait - failed"), awhile, "ABANDON for i-peer"}}},
		"a slow node is waited for": {events: []event{{shows(old, "1; i-peer 1 Pending:Wait v starting"), 2 * time.Minute, ""}}},
		"a surge hands over only to one that waits for the old instance": {options: RollOptions{Surge: true}, events: []event{
			{shows(old, peer), awhile, "protect i-old"}, {shows("1; i-old 1 InService vp healthy", peer), awhile, "capacity to 2"},
			{shows("2; i-old 1 InService vp healthy; i-new 2 Pending:Wait - ready i-peer", peer), awhile, "capacity to 1"},
		}},
		"any roll finishes a handover": {events: []event{
			{shows(reserve+"i-new 2 InService v healthy", peer), 55 * time.Second, ""},
			{shows(reserve+"i-new 2 InService v healthy", peer), awhile, "terminate i-old, and lower the capacity"},
		}},
		"a reserve that has lost its protection gets it back": {events: []event{
			{shows(reserve+"i-new 2 InService v healthy", peer), awhile, ""},
			{shows("2; i-old 1 InService h leaving handed over; i-new 2 InService v healthy", peer), time.Second, "protect i-old"},
		}},
		"a hand-back lowers the capacity, ends the new instance, and lifts the protection last": {events: []event{
			{shows(reserve+"i-new 2 InService v unhealthy", peer), awhile, "capacity to 1"},
			{shows("1; i-old 1 InService ph leaving handed over; i-new 2 InService v unhealthy", peer), awhile, "terminate i-new"},
			{shows("1; i-old 1 InService ph leaving handed over; i-new 2 Terminating:Wait v leaving", peer), awhile, "remove nodeagent:handover from i-old"},
			{shows("1; i-old 1 InService vp starting", peer), time.Minute, ""},
			{shows("1; i-old 1 InService vp healthy", peer), awhile, "lift the protection of i-old"},
			{shows(old, peer), awhile, "did not stay healthy"},
		}},
		"the protection stays while Auto Scaling may be launching": {options: RollOptions{Surge: true}, events: []event{
			{shows(old, peer), awhile, "protect i-old"}, {shows("1; i-old 1 InService vp healthy", peer), awhile, "capacity to 2"},
			{shows("2; i-old 1 InService vp healthy; i-new 2 Pending:Wait - failed", peer), awhile, "capacity to 1"},
			{shows("1; i-old 1 InService vp healthy with a launch in progress", peer), time.Minute, ""},
			{shows("1; i-old 1 InService vp healthy", peer), 0, ""},
			{shows("1; i-old 1 InService vp healthy with its activities unread", peer), time.Minute, ""},
			{shows("1; i-old 1 InService vp healthy", peer), awhile, "lift the protection of i-old"},
		}},
		"a repair spares a node that has recovered": {options: RollOptions{Repair: true, Approved: []string{"i-old", "i-peer"}}, events: []event{
			{shows("1; i-old 1 InService v unhealthy", "1; i-peer 1 InService v unhealthy"), time.Second, ""},
			{shows(old, "1; i-peer 1 InService v unhealthy"), awhile, "terminate i-peer"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			test.options.Cluster, test.options.Soak, test.options.Timeout = "db", time.Minute, 10*time.Minute
			play(t, NewRoll(test.options), test.events)
		})
	}
}
