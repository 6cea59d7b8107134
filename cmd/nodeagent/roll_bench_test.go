package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

const (
	launchTime  = 30 * time.Second
	prepareTime = 10 * time.Second
	askEvery    = 20 * time.Millisecond
	// handoverFloor is a detach and an attach, and the call that asks for each.
	handoverFloor = 2 * (apiLatency + attachTime)
	// handoverSlot keeps rolls that run side by side from having their handovers at the same time.
	handoverSlot = 7 * time.Second
)

// servingHooks run a service that starts at once, and answers each connection from the first volume.
const servingHooks = `
configure_cluster_node() {
  setsid perl -MIO::Socket::INET -e '
    my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 16) or die $!;
    open my $data, "<", "/srv/0/precious" or die $!;
    while (my $client = $server->accept) { seek $data, 0, 0; print $client scalar <$data> }' </dev/null &>/run/service.log &
  echo $! >/run/service.pid
}
wait_for_healthy_cluster() { until (: </dev/tcp/127.0.0.1/7000) 2>/dev/null; do sleep 0.1; done; }
drain_cluster_node() {
  kill "$(</run/service.pid)"
  while [[ -e /proc/$(</run/service.pid)/fd/0 ]]; do sleep 0.005; done
}
`

// A rollScenario is one row of the table of downtimes in docs/performance.md.
type rollScenario struct {
	name, flags     string
	volumes, rounds int
	// prepareEnds is the last command of the new image's prepare.
	prepareEnds string
	noAgent     bool
	launchError string
	code        int
}

var rollScenarios = []rollScenario{
	{name: "`roll`, 1 volume", volumes: 1, rounds: 1},
	{name: "`roll --surge`, 1 volume", flags: "--surge", volumes: 1, rounds: 5},
	{name: "`roll --surge`, 8 volumes", flags: "--surge", volumes: 8, rounds: 5},
	{name: "`roll --surge`, a broken image", flags: "--surge --timeout=45s", volumes: 1, rounds: 1, noAgent: true, code: 4},
	{name: "`roll --surge`, a failing `prepare`", flags: "--surge", volumes: 1, rounds: 1, prepareEnds: "false", code: 1},
	{name: "`roll --surge`, no capacity", flags: "--surge", volumes: 1, rounds: 1, launchError: "There is no capacity.", code: 1},
}

// BenchmarkRoll measures a node's downtime: from its service's last answer on the old instance to its
// first on the new one. With -v it logs what the agents did in between.
func BenchmarkRoll(b *testing.B) {
	var nodes []*servingNode
	for row, s := range rollScenarios {
		for range s.rounds {
			nodes = append(nodes, newServingNode(b, s, row))
		}
	}
	unix.Sync()
	var (
		rolls     sync.WaitGroup
		mu        sync.Mutex
		downtimes = make([][]time.Duration, len(rollScenarios))
	)
	for _, n := range nodes {
		rolls.Go(func() {
			downtime := n.measureRoll(b)
			mu.Lock()
			defer mu.Unlock()
			downtimes[n.row] = append(downtimes[n.row], downtime)
		})
		if n.code == 0 {
			time.Sleep(handoverSlot)
		}
	}
	rolls.Wait()
	if b.Failed() {
		return
	}
	fmt.Printf("\n| Floor: %s | Downtime, median | Ratio | Worst | Runs | Shorter than `roll` |\n|---|--:|--:|--:|--:|--:|\n", handoverFloor)
	for row, s := range rollScenarios {
		runs := slices.Sorted(slices.Values(downtimes[row]))
		median, worst := runs[len(runs)/2].Seconds(), runs[len(runs)-1].Seconds()
		if worst == 0 {
			fmt.Printf("| %s | none | | none | %d | |\n", s.name, len(runs))
			continue
		}
		fmt.Printf("| %s | %.2f s | %.2fx | %.2f s | %d | %.1fx |\n", s.name, median, median/handoverFloor.Seconds(), worst, len(runs), downtimes[0][0].Seconds()/median)
	}
}

// A servingNode is a group with real agents, in an account of its own.
type servingNode struct {
	rollScenario
	row         int
	workstation *node
	group       *sim.Group
	// answer is what the service reads from the volume.
	answer string

	mu       sync.Mutex
	machines []simtest.Driver
	agents   []*sim.Process
}

func newServingNode(b *testing.B, s rollScenario, row int) *servingNode {
	n := &servingNode{rollScenario: s, row: row, workstation: newNode(b)}
	cloud := n.workstation.cloud
	for i := range s.volumes {
		v := n.workstation.volume(fmt.Sprint(i), "xfs", &sim.Volume{})
		if i == 0 {
			n.answer = v.ID
		}
	}
	n.group = cloud.AddGroup(&sim.Group{
		Name: "serving", Tags: map[string]string{"node_id": "00"}, MaxSize: 2, LaunchHook: "launch", TerminateHook: "drain",
		LaunchTime: launchTime, LaunchError: s.launchError,
		Boot: func(instance *sim.Instance) {
			if !s.noAgent {
				n.boot(instance, fmt.Sprintf("sleep %.0f; %s", prepareTime.Seconds(), s.prepareEnds))
			}
		},
	})
	first := cloud.Launch(n.group)
	n.workstation.exits(0, n.boot(first, "true"))
	n.workstation.until("the node to publish", func() (healthy bool) {
		cloud.With(func() { healthy = strings.HasPrefix(first.Tags["nodeagent:status"], "healthy") })
		return healthy
	})
	cloud.With(func() {
		cloud.Latency, cloud.AttachDelay, cloud.Throttled, n.group.LatestVersion = apiLatency, attachTime, true, 2
	})
	return n
}

// boot starts what the three units do, and returns `run`.
func (n *servingNode) boot(instance *sim.Instance, prepare string) *sim.Process {
	config := fmt.Sprintf("hooks: {script: /etc/nodeagent/hooks.sh, prepare: %q}\n", prepare) +
		"lifecycle: {launch_hook: launch, terminate_hook: drain}\nhealth: {publish: true}\nvolumes:\n"
	for i := range n.volumes {
		config += fmt.Sprintf("- {device: /dev/xvdb%c, tags: {Name: %d-00}, mount: /srv/%[2]d}\n", 'a'+i, i)
	}
	m := simtest.Boot(n.workstation.fatalf, n.workstation.cloud, instance, sim.MachineOptions{})
	m.Write("/etc/nodeagent/config.yaml", config)
	m.Write("/etc/nodeagent/hooks.sh", servingHooks)
	run := m.Spawn("nodeagent", "run")
	n.mu.Lock()
	defer n.mu.Unlock()
	n.machines, n.agents = append(n.machines, m), append(n.agents, run, m.Spawn("nodeagent", "attach"), m.Spawn("nodeagent", "watch"))
	return run
}

// ask reports whether any of the node's instances gives the right answer.
func (n *servingNode) ask(ctx context.Context) bool {
	n.mu.Lock()
	machines := slices.Clone(n.machines)
	n.mu.Unlock()
	return slices.ContainsFunc(machines, func(m simtest.Driver) bool {
		conn, err := m.Dial(ctx, "tcp4", "127.0.0.1:7000")
		if err != nil {
			return false
		}
		defer conn.Close()
		answer, _ := io.ReadAll(conn) // a cut answer is a wrong one
		return string(answer) == n.answer
	})
}

// measureRoll adds up the time between two answers that have an unanswered question between them.
func (n *servingNode) measureRoll(b *testing.B) (downtime time.Duration) {
	defer n.workstation.cloud.Close()
	roll := n.workstation.start(slices.Concat(operator, []string{"nodeagent", "roll", n.group.Name}, strings.Fields(n.flags))...)
	questions := time.NewTicker(askEvery)
	defer questions.Stop()
	lastAnswer, down := time.Now(), false
	for {
		select {
		case <-questions.C:
		case <-roll.Done:
			n.workstation.exits(n.code, roll)
			if down || n.code == 0 && downtime == 0 {
				b.Fatalf("%s: the service is down, or was never handed over:\n%s", n.name, n.log())
			}
			if testing.Verbose() {
				b.Logf("%s: down for %s\n%s%s", n.name, downtime, roll.Stderr(), n.log())
			}
			return downtime
		}
		answered := n.ask(b.Context())
		if answered && down {
			downtime += time.Since(lastAnswer)
		}
		if down = !answered; answered {
			lastAnswer = time.Now()
		}
	}
}

// log merges the agents' logs, whose lines start with the time.
func (n *servingNode) log() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var lines []string
	for _, p := range n.agents {
		lines = slices.AppendSeq(lines, strings.Lines(p.Stderr()))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
