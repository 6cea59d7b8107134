package main

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// An estate is a workstation, and nodes whose instances have no machines and whose sets have no content.
type estate struct {
	*node
	t *testing.T
	// paused keeps new instances from taking their volumes.
	paused atomic.Bool
}

// A scriptedNode's instances take every volume that has its group's name in the tag "node".
type scriptedNode struct {
	*sim.Group
	first   *sim.Instance
	volumes []*sim.Volume
	// members and recordedID go into its next set, and reports is what its next instance publishes.
	members             []setMember
	recordedID, reports string
}

type setMember struct {
	Name     string            `json:"name"`
	Volume   string            `json:"volume"`
	Device   string            `json:"device,omitempty"`
	Selector map[string]string `json:"selector"`
	Type     string            `json:"type"`
}

func newEstate(t *testing.T) *estate {
	t.Parallel()
	e := &estate{node: &node{cloud: sim.NewCloud(), fatalf: t.Fatalf}, t: t}
	t.Cleanup(e.cloud.Close)
	e.boot(sim.MachineOptions{})
	e.cloud.With(func() { e.cloud.NoImages = true })
	return e
}

func (e *estate) pause(paused bool) { e.paused.Store(paused) }

func (e *estate) addNode(cluster, id string, names ...string) *scriptedNode {
	n := &scriptedNode{recordedID: id, reports: "healthy", Group: e.cloud.AddGroup(&sim.Group{
		Name: cluster + "-" + id, Tags: map[string]string{"nodeagent:cluster": cluster, "node_id": id}, MaxSize: 2, LaunchHook: "launch",
	})}
	n.first = e.cloud.Launch(n.Group)
	for i, name := range names {
		device, selector := "/dev/sd"+string(rune('f'+i)), map[string]string{"node": n.Name, "Name": name}
		v := e.attachVolume(n, device, selector)
		n.volumes, n.members = append(n.volumes, v), append(n.members, setMember{name, v.ID, device, selector, "gp3"})
	}
	e.cloud.With(func() {
		n.first.State, n.Boot = "InService", func(instance *sim.Instance) { e.play(n, instance, len(names)) }
		publish(n.first, "healthy", time.Now())
	})
	return n
}

func (e *estate) addCluster(name string) []*scriptedNode {
	return []*scriptedNode{e.addNode(name, "00", "data"), e.addNode(name, "01", "data"), e.addNode(name, "02", "data")}
}

func (e *estate) attachVolume(n *scriptedNode, device string, tags map[string]string) *sim.Volume {
	v := &sim.Volume{Tags: maps.Clone(tags)}
	e.check(e.cloud.AddVolume(v))
	e.check(e.cloud.Attach(v, n.first, device))
	return v
}

// play does what a new instance's agent would.
func (e *estate) play(n *scriptedNode, instance *sim.Instance, least int) {
	for ; e.t.Context().Err() == nil && !e.cloud.Ended(instance); time.Sleep(50 * time.Millisecond) {
		own := e.cloud.Volumes()
		e.cloud.With(func() {
			own = slices.DeleteFunc(own, func(v *sim.Volume) bool {
				return v.Tags["node"] != n.Name || v.Tags["nodeagent:retired"] != "" || v.Tags["nodeagent:pending"] != ""
			})
		})
		if e.paused.Load() || len(own) < least || slices.ContainsFunc(own, func(v *sim.Volume) bool { return e.cloud.Holder(v) != nil }) {
			continue
		}
		for i, v := range own {
			_ = e.cloud.Attach(v, instance, "/dev/sd"+string(rune('f'+i))) // with no machine, nothing can fail
		}
		e.cloud.With(func() {
			if instance.State == "Pending:Wait" {
				instance.State = "InService"
				publish(instance, n.reports, time.Now())
			}
		})
		return
	}
}

var yesterday = time.Now().UTC().Truncate(time.Hour).Add(-24 * time.Hour)

// addSet writes the stored format by itself, for a set of some time after yesterday. It returns the id.
func (e *estate) addSet(n *scriptedNode, after time.Duration) string {
	return e.addSnapshots(n, after, "")
}

func (e *estate) addSnapshots(n *scriptedNode, after time.Duration, sourceRegion string) string {
	var packed bytes.Buffer
	writer, made := zlib.NewWriter(&packed), yesterday.Add(after)
	e.check(json.NewEncoder(writer).Encode(struct {
		Zone    string      `json:"zone"`
		NodeID  string      `json:"node_id,omitempty"`
		Members []setMember `json:"members"`
	}{sim.Zone, n.recordedID, n.members}))
	e.check(writer.Close())
	id := made.Format("set-20060102-150405-") + n.Name
	for _, member := range n.members {
		s := &sim.Snapshot{Volume: member.Volume, State: "completed", Started: made, Tags: map[string]string{
			setTag: id, kindTag: "scheduled", "nodeagent:backup:group": n.Name, "nodeagent:backup:cluster": n.Tags["nodeagent:cluster"], "owner": n.Name,
		}}
		for i, piece := range slices.Collect(slices.Chunk([]byte("1:"+base64.StdEncoding.EncodeToString(packed.Bytes())), 256)) {
			s.Tags[fmt.Sprint("nodeagent:backup:members:", i)] = string(piece)
		}
		if sourceRegion != "" {
			s.Volume, s.Started = "vol-ffffffff", time.Now()
			maps.Copy(s.Tags, map[string]string{
				kindTag: "copy", "nodeagent:backup:region": sourceRegion, "nodeagent:backup:volume": member.Volume, "nodeagent:backup:time": made.Format(time.RFC3339Nano),
			})
		}
		e.cloud.AddSnapshot(s)
	}
	return id
}

// addSets gives each node a set, each one apart after the one before.
func (e *estate) addSets(nodes []*scriptedNode, after, apart time.Duration) (ids []string) {
	for i, n := range nodes {
		ids = append(ids, e.addSet(n, after+time.Duration(i)*apart))
	}
	return ids
}

func (e *estate) run(commandLine string) *sim.Process {
	return e.start(slices.Concat(operator, []string{"nodeagent"}, strings.Fields(commandLine))...)
}

// ends requires an exit code, and returns the output and the log.
func (e *estate) ends(code int, commandLine string) string {
	p := e.run(commandLine)
	return e.exits(code, p) + p.Stdout()
}

func (e *estate) restores(arguments string) string {
	return e.ends(0, "restore --yes --force-unlock "+arguments)
}

func (e *estate) refuses(arguments string, texts ...string) {
	e.t.Helper()
	before := e.cloud.Count("CreateVolume") + e.cloud.Count("CreateTags") + e.cloud.Count("PutParameter")
	wantText(e.t, e.ends(2, "restore --yes "+arguments), texts...)
	if e.cloud.Count("CreateVolume")+e.cloud.Count("CreateTags")+e.cloud.Count("PutParameter") > before {
		e.t.Errorf("restore %s changed something", arguments)
	}
}

// killAt kills a restore once the nth of some calls has taken effect.
func (e *estate) killAt(arguments string, counts func(string) bool, nth int) {
	if !e.interrupt(func() *sim.Process { return e.run("restore --yes --force-unlock " + arguments) }, counts, nth, true) {
		e.t.Fatalf("restore %s ended before its call number %d", arguments, nth)
	}
}

func (e *estate) killAtTermination(arguments string) { e.killAt(arguments, isTermination, 1) }

// serving waits for a node's only instance to be in service.
func (e *estate) serving(n *scriptedNode) (instance *sim.Instance) {
	e.until(n.Name+" to serve", func() (serves bool) {
		if members := e.cloud.Members(n.Group); len(members) == 1 {
			e.cloud.With(func() { instance, serves = members[0], members[0].State == "InService" })
		}
		return serves
	})
	return instance
}

func (e *estate) held(n *scriptedNode) []*sim.Volume {
	instance := e.serving(n)
	return slices.DeleteFunc(e.cloud.Volumes(), func(v *sim.Volume) bool { return e.cloud.Holder(v) != instance })
}

// wantOn requires each node to serve on volumes of its set alone, and the restore to have finished.
func (e *estate) wantOn(nodes []*scriptedNode, sets ...string) {
	e.t.Helper()
	for i, n := range nodes {
		held := e.held(n)
		e.cloud.With(func() {
			if len(held) != len(n.volumes) || slices.ContainsFunc(held, func(v *sim.Volume) bool {
				return v.Tags["nodeagent:restored-from"] != sets[i] || v.Tags["nodeagent:retired"] != "" || v.Tags["nodeagent:restoring"] != ""
			}) {
				e.t.Errorf("%s has %d volumes, and is not on those of %s alone", n.Name, len(held), sets[i])
			}
		})
	}
}
