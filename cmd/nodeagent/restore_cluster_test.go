package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

func TestRestoreOfAClusterPicksOnePeriod(t *testing.T) {
	e := newEstate(t)
	for name, every := range map[string]time.Duration{"slow": 6 * time.Hour, "quick": 5 * time.Minute} {
		nodes := e.addCluster(name)
		whole := e.addSets(nodes, 0, time.Second)
		// Each later period lacks one node's set.
		e.addSets(nodes[:2], every, time.Second)
		e.addSets([]*scriptedNode{nodes[0], nodes[2]}, 2*every, time.Second)
		plan := e.ends(0, "restore --dry-run --set latest --cluster "+name)
		if wantText(t, plan, append(whole, "2s apart", "passed over")...); strings.Contains(plan, "over a minute") {
			t.Errorf("it warns:\n%s", plan)
		}
	}
	nodes := e.addCluster("drifted")
	e.addSets(nodes, 0, time.Second)
	newest := e.addSets(nodes, 6*time.Hour, 53*time.Second)
	wantText(t, e.restores("--cluster drifted --set latest"), "1m46s apart", "over a minute")
	e.wantOn(nodes, newest...)
	if ended := e.cloud.Count("TerminateInstanceInAutoScalingGroup"); ended != 3 {
		t.Errorf("%d instances were ended, want 3", ended)
	}
}

func TestRestoreOfAClusterSparesNoMember(t *testing.T) {
	e := newEstate(t)
	nodes := e.addCluster("db")
	sets := e.addSets(nodes, 0, time.Second)
	// 00 has been restored alone, and may have copied the bad data back. 01 is being replaced, and has its old volume.
	e.killAtTermination("db-00 --set latest")
	alone := e.held(nodes[0])
	e.cloud.Terminate(nodes[1].first)
	launching := e.serving(nodes[1])
	e.cloud.With(func() { launching.State = "Pending:Wait" })

	e.restores("--cluster db --set latest")
	if e.wantOn(nodes, sets...); slices.Equal(e.held(nodes[0]), alone) || !e.cloud.Ended(launching) {
		t.Error("a member was spared")
	}
}

func TestRestoreOfAClusterKeepsNewWritesThoughAMemberBeganAlone(t *testing.T) {
	e := newEstate(t)
	nodes := []*scriptedNode{e.addNode("db", "00", "data"), e.addNode("db", "01", "data")}
	sets := e.addSets(nodes, 0, time.Second)
	e.killAt("db-00 --set latest", isChange, 1)
	e.killAt("--cluster db --set latest", func(action string) bool { return action == "DeleteTags" }, 1)
	written := slices.Concat(e.held(nodes[0]), e.held(nodes[1]))
	wantText(t, e.restores("--cluster db --set latest"), "kept all that was written since")
	if e.wantOn(nodes, sets...); !slices.Equal(slices.Concat(e.held(nodes[0]), e.held(nodes[1])), written) {
		t.Error("the second run went back again")
	}
}

func TestRestoreEndsARetainedInstanceAndASurge(t *testing.T) {
	e := newEstate(t)
	nodes := e.addCluster("db")
	sets := e.addSets(nodes, 0, time.Second)
	e.cloud.With(func() { nodes[0].first.State, nodes[1].first.Protected = "Terminating:Retained", true })
	e.cloud.Scale(nodes[0].Group, 1)
	e.cloud.Scale(nodes[1].Group, 2)
	surging := e.cloud.Members(nodes[1].Group)

	e.restores("--cluster db --set latest")
	e.wantOn(nodes, sets...)
	if len(surging) != 2 || slices.ContainsFunc(append(surging, nodes[0].first), func(i *sim.Instance) bool { return !e.cloud.Ended(i) }) {
		t.Errorf("not all of %s and %s have ended", instanceIDs(surging), nodes[0].first.ID)
	}
}

func TestAnUnfinishedRestoreShowsUntilItIsRunAgain(t *testing.T) {
	e := newEstate(t)
	nodes := []*scriptedNode{e.addNode("db", "00", "data", "wal")}
	set := e.addSet(nodes[0], 0)
	e.killAt("db-00 --set latest", isChange, 2)
	e.ends(0, "nodes --cluster db") // nothing is retired yet

	e.killAt("db-00 --set latest", isChange, 1)
	wantText(t, e.ends(1, "nodes --cluster db"), "unfinished", set)
	wantText(t, e.ends(2, "roll --cluster db --all --force-unlock"), "unfinished", "--set latest")
	if e.cloud.Ended(nodes[0].first) {
		t.Fatal("roll rolled the data back")
	}
	e.restores("db-00 --set latest")
	e.wantOn(nodes, set)
	e.ends(0, "nodes --cluster db")
}

func TestLatestMovesOnOnceARestoredNodeHasASet(t *testing.T) {
	r := newRescue(t)
	r.stopWatching()
	r.backUp("saturday")
	p := r.restoreLatest()
	if got := r.bootReplacement(); got != "saturday saturday" {
		t.Errorf("the volumes hold %q", got)
	}
	r.exits(0, p)
}

func TestRestoreAmongCopiesAndLocalSetsNeedsIDs(t *testing.T) {
	e := newEstate(t)
	nodes := []*scriptedNode{e.addNode("db", "00", "data"), e.addNode("db", "01", "data")}
	addCopy := func(n *scriptedNode) string {
		original := *n
		original.members = []setMember{{"data", "vol-0lost" + n.recordedID, "/dev/sdf", n.members[0].Selector, "gp3"}}
		return e.addSnapshots(&original, 0, "eu-west-1")
	}
	first := addCopy(nodes[0])
	wantText(t, e.ends(0, "restore db-00 --set latest --dry-run"), first, "in place of "+nodes[0].volumes[0].ID)
	e.addSet(nodes[1], time.Hour)
	e.refuses("--cluster db --set latest", "blank disks")
	second := addCopy(nodes[1])
	e.refuses("db-01 --set "+yesterday.Format(time.RFC3339), "blank disks")
	e.restores("--cluster db --set " + second + "," + first)
	e.wantOn(nodes, first, second)
}
