package main

import (
	"fmt"
	"testing"
	"time"
)

// describe is all that a restore could change of some nodes.
func (e *estate) describe(nodes ...*scriptedNode) (text string) {
	snapshots := e.cloud.Snapshots()
	for _, n := range nodes {
		instance, held := e.serving(n), e.held(n)
		e.cloud.With(func() {
			text += fmt.Sprintln(instance.ID, instance.Tags, n.Desired, e.cloud.Parameters["/nodeagent/lock/"+n.Tags["nodeagent:cluster"]])
			for _, v := range held {
				text += fmt.Sprintln(v.ID, v.Tags)
			}
			for _, s := range snapshots {
				text += fmt.Sprintln(s.ID, s.Tags)
			}
		})
	}
	return text
}

func TestRestoreFromAnotherClusterLeavesItAlone(t *testing.T) {
	e := newEstate(t)
	prod, staging := e.addCluster("prod"), e.addCluster("staging")
	sets := e.addSets(prod, 0, time.Second)
	before := e.describe(prod...)
	const arguments = "--cluster staging --from prod --set latest"
	e.refuses(arguments, "--isolated")
	e.refuses("staging-01 --from prod-00 --set latest --isolated", "node_id is 01")
	e.refuses("prod-00 --from prod-00 --set latest --isolated", "its own source")
	e.refuses("--cluster staging --from typo --set latest", "typo has no backup set")

	// Every member must be out of reach.
	e.cloud.With(func() { staging[0].VPC, staging[1].VPC = "vpc-staging", "vpc-staging" })
	e.refuses(arguments, "--isolated")
	e.cloud.With(func() { staging[2].VPC = "vpc-staging" })
	e.restores(arguments)
	e.wantOn(staging, sets...)
	if after := e.describe(prod...); after != before {
		t.Errorf("the source was:\n%s\nand is now:\n%s", before, after)
	}
	made := e.held(staging[0])[0]
	e.cloud.With(func() {
		if made.Tags["owner"] != "" {
			t.Errorf("the copy has a tag of the source: %v", made.Tags)
		}
	})
}

func TestRestoreFromAReleasedSet(t *testing.T) {
	e := newEstate(t)
	prod, drill := e.addNode("prod", "00", "data", "wal"), e.addNode("drill", "00", "tables", "log")
	e.addNode("other", "01", "data", "wal")
	prod.recordedID, prod.members[0].Device, prod.members[1].Device = "", "", ""
	set := e.addSet(prod, 0)
	e.refuses("other-01 --from prod-00 --set latest --isolated", "node_id is 01")
	e.restores("drill-00 --from prod-00 --set latest --isolated")
	e.wantOn([]*scriptedNode{drill}, set)
	held, snapshots := e.held(drill), e.cloud.Snapshots()
	e.cloud.With(func() {
		if held[0].Tags["Name"] != "tables" || held[0].Snapshot != snapshots[0].ID {
			t.Errorf("the data went to %v", held[0].Tags)
		}
	})
}

func TestADrillFailsUnlessTheCopyIsHealthy(t *testing.T) {
	e := newEstate(t)
	prod, drill := e.addNode("prod", "00", "data"), e.addNode("drill", "00", "data")
	e.addSet(prod, 0)
	// A source with no instance needs no --isolated.
	e.cloud.With(func() { prod.Boot, drill.reports = nil, "unhealthy the check fails" })
	e.cloud.Terminate(prod.first)
	p := e.run("restore drill-00 --from prod-00 --set latest --yes --timeout 10s")
	if code := e.driver().Wait(p); code == 0 {
		t.Error("the drill passed")
	}
	wantText(t, p.Stderr(), "unhealthy")
}

func TestRestoreFromNeverRetiresAVolumeOfTheSource(t *testing.T) {
	e := newEstate(t)
	prod, drill := e.addNode("prod", "00", "data"), e.addNode("drill", "00", "data")
	e.addSet(prod, 0)
	drill.members[0].Selector = map[string]string{"Name": "data"}
	e.addSet(drill, 0)
	e.cloud.With(func() { prod.Boot = nil })
	e.cloud.Terminate(prod.first)
	e.refuses("drill-00 --from prod-00 --set latest", prod.volumes[0].ID, "different tags")
}
