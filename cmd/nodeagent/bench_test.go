package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	apiLatency = 50 * time.Millisecond
	attachTime = 2 * time.Second
	// floor is the attach request on its way, the attach, and CONTINUE.
	floor = apiLatency/2 + attachTime + apiLatency
)

// A scenario is one row of docs/performance.md.
type scenario struct {
	name    string
	volumes int
	// content is that of each volume: zeros for a first boot.
	content string
	files   int
	// held has another instance let go only after a while, which is taken off the time.
	held  bool
	rerun bool
}

var scenarios = []scenario{
	{name: "First boot, 1 volume", volumes: 1, content: "zeros"},
	{name: "First boot, 8 volumes", volumes: 8, content: "zeros"},
	{name: "First boot, 24 volumes", volumes: 24, content: "zeros"},
	{name: "Replacement, 1 volume", volumes: 1, content: "xfs"},
	{name: "Replacement, 8 volumes", volumes: 8, content: "xfs"},
	{name: "Replacement, 24 volumes", volumes: 24, content: "xfs"},
	{name: "Replacement, 500,000 files", volumes: 1, content: "xfs", files: 500_000},
	{name: "Handover, from the release", volumes: 1, content: "xfs", held: true},
	{name: "Second run", volumes: 1, content: "xfs", rerun: true},
}

type measurement struct {
	took  time.Duration
	calls int
}

func (m measurement) String() string {
	return fmt.Sprintf("%.2f s | %.2fx | %d", m.took.Seconds(), float64(m.took)/float64(floor), m.calls)
}

func BenchmarkBoot(b *testing.B) {
	fmt.Printf("\n| Floor: %s | nodeagent | Ratio | API calls | AWS CLI script | Ratio | API calls |\n|---|--:|--:|--:|--:|--:|--:|\n", floor)
	for _, s := range scenarios {
		var runs []measurement
		for round := range 5 {
			runs = append(runs, s.measure(b, round, false))
		}
		slices.SortFunc(runs, func(x, y measurement) int { return cmp.Compare(x.took, y.took) })
		fmt.Printf("| %s | %s | %s |\n", s.name, runs[len(runs)/2], s.measure(b, 2, true))
	}
}

func (s scenario) measure(b *testing.B, round int, baseline bool) measurement {
	n := startNode(b.Fatalf)
	defer n.cloud.Close()
	volumes, command := s.prepare(n, baseline)
	if s.rerun {
		n.exits(0, n.start(command...))
	}
	var hold time.Duration
	if s.held {
		// Each round lets go at another point of the polling cycle.
		other := n.cloud.Launch(nil)
		n.check(n.cloud.Attach(volumes[0], other, "/dev/sdf"))
		hold = 4*time.Second + time.Duration(round)*630*time.Millisecond
		unix.Sync()
		time.AfterFunc(hold, func() { n.cloud.Terminate(other) })
	} else {
		unix.Sync()
	}
	started, before := time.Now(), n.cloud.Count("")
	p := n.start(command...)
	<-p.Done
	m := measurement{time.Since(started) - hold, n.cloud.Count("") - before}
	n.exits(0, p)
	n.wantVerdicts("CONTINUE")
	n.sh(fmt.Sprintf(`test "$(grep -c ' /srv/' /proc/mounts)" = %d`, s.volumes))
	return m
}

func (s scenario) prepare(n *node, baseline bool) (volumes []*sim.Volume, command []string) {
	config := "hooks: {script: /etc/nodeagent/hooks.sh}\nlifecycle: {launch_hook: launch}\nvolumes:\n"
	command = []string{"/usr/local/bin/baseline.sh"}
	for i := range s.volumes {
		v, device := n.volume(fmt.Sprint(i), s.content, &sim.Volume{Size: 4 << 30}), fmt.Sprintf("/dev/xvdb%c", 'a'+i)
		config += fmt.Sprintf("- {device: %s, tags: {Name: %d-00}, mount: /srv/%[2]d, owner: '7:7'}\n", device, i)
		volumes, command = append(volumes, v), append(command, fmt.Sprintf("%s:%s:/srv/%d", v.ID, device, i))
	}
	if s.content != "zeros" {
		n.configure(config)
		n.sh(fmt.Sprintf("nodeagent attach; cd /srv/0; seq %d | setpriv --reuid 7 --regid 7 --clear-groups xargs -r touch", s.files))
		n.replace(sim.MachineOptions{})
	}
	n.configure(config)
	n.cloud.With(func() { n.cloud.Latency, n.cloud.AttachDelay = apiLatency, attachTime })
	if !baseline {
		return volumes, []string{"nodeagent", "run"}
	}
	script, err := os.ReadFile("testdata/baseline.sh")
	n.check(err)
	n.write(command[0], string(script))
	return volumes, command
}

func BenchmarkFootprint(b *testing.B) {
	n := newNode(b)
	n.volume("data", "zeros", &sim.Volume{})
	n.write("/srv/hook/health", `awk '/VmHWM/ {printf "%.1f", $2 / 1024}' /proc/$PPID/status >/srv/peak`)
	n.run(0)
	binary, err := os.ReadFile(agentBinary)
	n.check(err)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(binary)
	n.check(cmp.Or(err, packer.Close()))
	fmt.Printf("\nPeak memory of a first boot: %s MiB. Binary: %.1f MiB, %.1f MiB gzipped.\n", n.sh("cat /srv/peak"), float64(len(binary))/mib, float64(packed.Len())/mib)
}

// A fleet shares one account's rate limits. The AttachVolume bucket holds 50 calls and gains 5 a second.
func BenchmarkFleet(b *testing.B) {
	const agents, bucketAlone = 200, (200 - 50) / 5 * time.Second
	nodes := []*node{newNode(b)}
	for len(nodes) < agents {
		nodes = append(nodes, nodes[0].sibling())
	}
	for _, n := range nodes {
		v := n.volume(n.ID, "zeros", &sim.Volume{})
		n.configure(fmt.Sprintf("volumes: [{device: /dev/sdf, tags: {Name: %s}}]\nlifecycle: {launch_hook: launch}", v.Tags["Name"]))
	}
	cloud := nodes[0].cloud
	cloud.With(func() { cloud.Latency, cloud.AttachDelay, cloud.Throttled = apiLatency, attachTime, true })
	unix.Sync()
	started := time.Now()
	var runs []*sim.Process
	for _, n := range nodes {
		runs = append(runs, n.start("nodeagent", "run"))
	}
	for i, n := range nodes {
		if log := n.exits(0, runs[i]); !strings.Contains(log, "sent CONTINUE") {
			b.Fatal(log)
		}
	}
	took := time.Since(started)
	fmt.Printf("\n%d agents at once: all done in %.1f s, %.2fx the %s that the AttachVolume bucket allows, with %d API calls.\n",
		agents, took.Seconds(), float64(took)/float64(bucketAlone), bucketAlone, cloud.Count(""))
}
