package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// servingHooks run a service that starts at once, and answers each connection from the first volume.
// `serve SECONDS` ends it after that time.
const servingHooks = `
serve() {
  setsid perl -MIO::Socket::INET -e '
    alarm shift;
    my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 16, ReuseAddr => 1) or die $!;
    open my $data, "<", "/srv/0/precious" or die $!;
    while (my $client = $server->accept) { seek $data, 0, 0; print $client scalar <$data> }' "${1:-0}" </dev/null &>/run/service.log &
  echo $! >/run/service.pid
}
wait_for_healthy_cluster() { until (: </dev/tcp/127.0.0.1/7000) 2>/dev/null; do sleep 0.1; done; }
drain_cluster_node() {
  [[ -e /run/service.pid ]] && kill "$(</run/service.pid)" 2>/dev/null || return 0
  while [[ -e /proc/$(</run/service.pid)/fd/0 ]]; do sleep 0.005; done
}
`

// A servingCluster has real agents, in an account of its own.
type servingCluster struct {
	rollScenario
	workstation *node
	cloud       *sim.Cloud
	// peer is next in the roll, and there only beside a bad release.
	rolled, peer *servingNode

	mu sync.Mutex
	// commands are the agents and the rolls, with the name that each has in the log.
	commands map[*sim.Process]string
}

// A servingNode is one group.
type servingNode struct {
	cluster *servingCluster
	group   *sim.Group
	first   *sim.Instance
	// answer is what the service reads from the volume.
	answer   string
	machines []simtest.Driver
}

func newServingCluster(b *testing.B, s rollScenario) *servingCluster {
	workstation := newNode(b)
	c := &servingCluster{rollScenario: s, workstation: workstation, cloud: workstation.cloud, commands: map[*sim.Process]string{}}
	if c.rolled = c.addNode("00"); s.bad() {
		c.peer = c.addNode("01")
	}
	c.cloud.With(func() { c.cloud.Latency, c.cloud.AttachDelay, c.cloud.Throttled = apiLatency, attachTime, true })
	c.publish(2)
	return c
}

func (c *servingCluster) addNode(id string) *servingNode {
	n := &servingNode{cluster: c}
	for i := range c.volumes {
		v := c.workstation.volume("", "xfs", &sim.Volume{Tags: map[string]string{"Name": fmt.Sprintf("%d-%s", i, id)}})
		n.answer = cmp.Or(n.answer, v.ID)
	}
	n.group = c.cloud.AddGroup(&sim.Group{
		Name: "serving-" + id, Tags: map[string]string{"node_id": id, "nodeagent:cluster": "serving"}, MaxSize: 2,
		LaunchHook: "launch", TerminateHook: "drain", LaunchTime: launchTime, LaunchError: c.launchError,
		// Otherwise a failed launch would lose power at once, and free its volumes sooner than a detach can.
		DrainsLaunching: c.bad(),
		Boot: func(instance *sim.Instance) {
			switch prepare := fmt.Sprintf("sleep %.0f; ", prepareTime.Seconds()); {
			case instance.TemplateVersion() == 1:
				n.boot(instance, prepare, "serve")
			case !c.noAgent:
				n.boot(instance, prepare+c.prepareEnds, cmp.Or(c.configure, "serve"))
			}
		},
	})
	n.first = c.cloud.Launch(n.group)
	c.workstation.exits(0, n.boot(n.first, "true", "serve"))
	c.workstation.until("the node to publish", func() bool { return n.says("healthy") })
	return n
}

// publish sets the version of every launch template. The first is good.
func (c *servingCluster) publish(version int) {
	c.cloud.With(func() {
		if c.rolled.group.LatestVersion = version; c.peer != nil {
			c.peer.group.LatestVersion = version
		}
	})
}

func (c *servingCluster) startRoll() *sim.Process {
	return c.logged("roll", c.workstation.start(slices.Concat(operator, []string{"nodeagent", "roll", "--cluster", "serving"}, strings.Fields(c.flags))...))
}

// boot starts what the three units do, and returns `run`.
func (n *servingNode) boot(instance *sim.Instance, prepare, configure string) *sim.Process {
	c, check := n.cluster, ""
	if c.dies {
		check = `, check: ": </dev/tcp/127.0.0.1/7000", every: 2s`
	}
	config := fmt.Sprintf("hooks: {script: /etc/nodeagent/hooks.sh, prepare: %q}\nhealth: {publish: true%s}\n", prepare, check) +
		"lifecycle: {launch_hook: launch, terminate_hook: drain}\nvolumes:\n"
	for i := range c.volumes {
		config += fmt.Sprintf("- {device: /dev/xvdb%c, tags: {Name: \"%d-{node_id}\"}, mount: /srv/%[2]d}\n", 'a'+i, i)
	}
	m := simtest.Boot(c.workstation.fatalf, c.cloud, instance, sim.MachineOptions{})
	m.Write("/etc/nodeagent/config.yaml", config)
	m.Write("/etc/nodeagent/hooks.sh", servingHooks+"configure_cluster_node() { "+configure+"; }\n")
	c.mu.Lock()
	n.machines = append(n.machines, m)
	name := fmt.Sprintf("%s/%d ", n.group.Name, len(n.machines))
	c.mu.Unlock()
	start := func(command string) *sim.Process { return c.logged(name+command, m.Spawn("nodeagent", command)) }
	run := start("run")
	start("attach")
	start("watch")
	return run
}

func (n *servingNode) booted() []simtest.Driver {
	n.cluster.mu.Lock()
	defer n.cluster.mu.Unlock()
	return slices.Clone(n.machines)
}

// ask reports whether any of the node's instances gives the right answer.
func (n *servingNode) ask(ctx context.Context) bool {
	return slices.ContainsFunc(n.booted(), func(m simtest.Driver) bool {
		conn, err := m.Dial(ctx, "tcp4", "127.0.0.1:7000")
		if err != nil {
			return false
		}
		defer conn.Close()
		answer, _ := io.ReadAll(conn) // a cut answer is a wrong one
		return string(answer) == n.answer
	})
}

// says reports whether the status tag of any of the node's instances has a state.
func (n *servingNode) says(state string) (found bool) {
	machines := n.booted()
	n.cluster.cloud.With(func() {
		found = slices.ContainsFunc(machines, func(m simtest.Driver) bool { return strings.HasPrefix(m.Tags["nodeagent:status"], state) })
	})
	return found
}

// asAtFirst reports whether the group is back to its first instance alone, with nothing left on it.
func (n *servingNode) asAtFirst() (same bool) {
	n.cluster.cloud.With(func() {
		same = n.group.Desired == 1 && n.first.State == "InService" && !n.first.Protected && n.first.Tags["nodeagent:handover"] == ""
	})
	return same && len(n.cluster.cloud.Members(n.group)) == 1
}

func (c *servingCluster) peerIsTouched() bool { return c.peer != nil && !c.peer.asAtFirst() }

func (c *servingCluster) checkOutcome(ctx context.Context, downtime time.Duration, wasUnhealthy bool) error {
	switch detached := c.cloud.Count("DetachVolume"); {
	case !c.rolled.ask(ctx) || c.peer != nil && !c.peer.ask(ctx):
		return errors.New("a service is down")
	case detached != c.moves*c.volumes:
		return fmt.Errorf("%d volumes were detached, want %d", detached, c.moves*c.volumes)
	case c.moves > 0 && downtime == 0 || c.dies && !wasUnhealthy:
		return errors.New("the client did not see the outage")
	case c.bad() && !c.rollsAgain && !c.rolled.asAtFirst():
		return errors.New("the group is not as it was")
	}
	return nil
}

func (c *servingCluster) logged(name string, p *sim.Process) *sim.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commands[p] = name
	return p
}

// log merges the commands' logs, whose lines start with the time.
func (c *servingCluster) log() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var lines []string
	for p, name := range c.commands {
		for line := range strings.Lines(p.Stderr()) {
			lines = append(lines, fmt.Sprintf("%s [%s]\n", strings.TrimSpace(line), name))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
