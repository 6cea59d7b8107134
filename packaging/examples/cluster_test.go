//go:build cluster

package examples

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"nodeagent/agent"
	"nodeagent/agent/config"
	"nodeagent/cmd/ec2sim/sim"
)

// patience only ends a test that would hang.
const patience = 3 * time.Minute

// systemctl stands in for systemd, which a simulated machine lacks. It runs a unit as its file says.
const systemctl = `#!/bin/bash
verb=$1 unit=${*: -1} pidfile=/run/${*: -1}.pid
[[ $verb == @(restart|stop) ]] || exit 0
if [[ -e $pidfile ]]; then
  kill "$(<"$pidfile")"
  while kill -0 "$(<"$pidfile")" 2>/dev/null; do sleep 0.05; done
  rm "$pidfile"
fi
[[ $verb == restart ]] || exit 0
setting() { sed -n "s/^$1=-\?//p" /{lib,etc}/systemd/system/"$unit".service 2>/dev/null | sed "s/%p/$unit/"; }
env -i PATH="$PATH" setsid setpriv --reuid "$(setting User)" --regid "$(setting User)" --clear-groups \
  bash -ac "source '$(setting EnvironmentFile)'; exec $(setting ExecStart)" &>>"/var/log/$unit.out" &
echo $! >"$pidfile"
`

var addresses = map[string]string{"00": "10.0.1.10", "01": "10.0.2.10", "02": "10.0.3.10"}

// A cluster is three groups of one that run an example's config and hooks, with the least IAM policy.
type cluster struct {
	t      *testing.T
	cloud  *sim.Cloud
	groups []*sim.Group
	// workstation is on the nodes' network.
	workstation *sim.Machine
	config      []byte

	mu    sync.Mutex
	hooks []byte
	// logs are those of every agent so far, and troubles the boots that failed in the simulator.
	logs     []*sim.Process
	troubles []error
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startCluster(t *testing.T, example string) *cluster {
	c := &cluster{t: t, cloud: sim.NewCloud(), config: must(os.ReadFile(example + "/config.yaml")), hooks: must(os.ReadFile(example + "/hooks.sh"))}
	t.Cleanup(c.close)
	c.cloud.Latency, c.cloud.AttachDelay = 50*time.Millisecond, 500*time.Millisecond
	c.workstation = must(c.cloud.Boot(c.cloud.Launch(nil), sim.MachineOptions{Agent: "../../bin/nodeagent"}))
	must(0, c.workstation.BecomeSwitch())
	written := must(config.Load(example + "/config.yaml"))
	for _, id := range []string{"00", "01", "02"} {
		cfg := must(written.Expand(config.Values{NodeID: id}))
		must(0, c.cloud.AddVolume(&sim.Volume{Tags: cfg.Volumes[0].Tags}))
		c.groups = append(c.groups, c.cloud.AddGroup(&sim.Group{
			Name: example + "-" + id, IP: addresses[id], Tags: map[string]string{"node_id": id}, Policy: leastPolicy(written),
			LaunchHook: cfg.Lifecycle.LaunchHook, TerminateHook: cfg.Lifecycle.TerminateHook, Boot: c.boot,
		}))
	}
	for _, g := range c.groups {
		c.boot(c.cloud.Launch(g))
	}
	c.until("the first three nodes", c.whole)
	return c
}

func leastPolicy(cfg *config.Config) *sim.Policy {
	policy := &sim.Policy{}
	must(0, json.Unmarshal(must(json.Marshal(agent.LeastPolicy(cfg))), policy))
	return policy
}

// boot does what the image and its three units would.
func (c *cluster) boot(instance *sim.Instance) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		if trouble := recover(); trouble != nil {
			c.troubles = append(c.troubles, fmt.Errorf("boot %s: %v", instance.ID, trouble))
		}
	}()
	m := must(c.cloud.Boot(instance, sim.MachineOptions{Agent: "../../bin/nodeagent"}))
	must(0, m.Connect(c.workstation))
	for path, content := range map[string][]byte{config.DefaultPath: c.config, "/etc/nodeagent/hooks.sh": c.hooks, "/usr/local/sbin/systemctl": []byte(systemctl)} {
		must(0, m.WriteFile(path, content, 0o755))
	}
	for _, command := range []string{"attach", "watch", "run"} {
		c.logs = append(c.logs, must(m.Start(sim.Command{Args: []string{"nodeagent", command}})))
	}
}

func (c *cluster) close() {
	c.cloud.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, trouble := range c.troubles {
		c.t.Error(trouble)
	}
	for _, p := range c.logs {
		if c.t.Failed() {
			c.t.Log(p.Stderr())
		}
	}
}

// serving returns each group's instance that is InService.
func (c *cluster) serving() (instances []*sim.Instance) {
	for _, g := range c.groups {
		members := c.cloud.Members(g)
		c.cloud.With(func() {
			instances = append(instances, slices.DeleteFunc(members, func(i *sim.Instance) bool { return i.State != "InService" })...)
		})
	}
	return instances
}

func (c *cluster) whole() bool { return len(c.serving()) == len(c.groups) }

func (c *cluster) until(what string, holds func() bool) {
	c.t.Helper()
	for started := time.Now(); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Since(started) > patience {
			c.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (c *cluster) sh(script string) string {
	c.t.Helper()
	output, err := c.workstation.Shell(script)
	if err != nil {
		c.t.Fatal(err, output)
	}
	return output
}

// rollAll returns the exit code, and how many of the instances it replaced.
func (c *cluster) rollAll(timeout time.Duration) (code, replaced int) {
	before := c.serving()
	args := []string{"AWS_REGION=" + sim.Region, "AWS_ACCESS_KEY_ID=" + sim.OperatorKey, "AWS_SECRET_ACCESS_KEY=x", "nodeagent", "roll", "--all", "--timeout=" + timeout.String()}
	for _, g := range c.groups {
		args = append(args, g.Name)
	}
	p := must(c.workstation.Start(sim.Command{Args: args}))
	code = p.ExitCode()
	c.t.Logf("\n%s%s", p.Stderr(), p.Stdout())
	after := c.serving()
	return code, len(slices.DeleteFunc(before, func(i *sim.Instance) bool { return slices.Contains(after, i) }))
}
