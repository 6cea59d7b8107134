package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	// agentBinary is the release build, which `make test` makes first.
	agentBinary = "../../bin/nodeagent"
	// patience only ends a test that would hang. It measures nothing.
	patience = 2 * time.Minute
	mib      = 1 << 20
)

const defaultConfig = `
volumes:
  - {device: /dev/sdf, tags: {Name: "data-{node_id}"}, mount: /srv/data}
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: launch}
`

// recordingHooks logs each call to /srv/calls, then runs the body that a test has put in /srv/hook.
const recordingHooks = `
called() { echo "$*" >>/srv/calls; [[ ! -e /srv/hook/$1 ]] || source "/srv/hook/$1"; }
configure_cluster_node() { called configure "$@"; }
wait_for_healthy_cluster() { called health "$@"; }
drain_cluster_node() { called drain "$@"; }
`

// leastPolicy is all that the manual says `run` needs.
var leastPolicy = []string{"ec2:DescribeVolumes", "ec2:AttachVolume", "autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"}

// A node is a group of one in an account of its own, with its present instance.
type node struct {
	*sim.Machine
	cloud  *sim.Cloud
	group  *sim.Group
	fatalf func(format string, args ...any)
}

func newNode(t testing.TB) *node {
	n := startNode(t.Fatalf)
	t.Cleanup(n.cloud.Close)
	return n
}

func startNode(fatalf func(string, ...any)) *node {
	n := &node{cloud: sim.NewCloud(), fatalf: fatalf}
	n.cloud.AttachDelay = 20 * time.Millisecond
	n.group = n.cloud.AddGroup(&sim.Group{
		Name: "db-00", Tags: map[string]string{"node_id": "00"}, LaunchHook: "launch", TerminateHook: "drain", Policy: sim.Allow(leastPolicy...),
	})
	n.boot(sim.MachineOptions{})
	return n
}

func (n *node) check(err error) {
	if err != nil {
		n.fatalf("%v", err)
	}
}

func (n *node) boot(options sim.MachineOptions) {
	var err error
	options.Agent = agentBinary
	n.Machine, err = n.cloud.Boot(n.cloud.Launch(n.group), options)
	n.check(err)
	if options.Root == nil {
		n.configure(defaultConfig)
		n.write("/etc/nodeagent/hooks.sh", recordingHooks)
		n.write("/srv/calls", "")
	}
}

// sibling boots a second instance for the same group.
func (n *node) sibling() *node {
	other := *n
	other.boot(sim.MachineOptions{})
	return &other
}

func (n *node) replace(options sim.MachineOptions) {
	n.cloud.Terminate(n.Instance)
	n.boot(options)
}

func (n *node) write(path, content string) { n.check(n.WriteFile(path, []byte(content), 0o755)) }

func (n *node) configure(config string) { n.write("/etc/nodeagent/config.yaml", config) }

func (n *node) sh(script string) string {
	output, err := n.Shell(script)
	n.check(err)
	return strings.TrimSpace(output)
}

func (n *node) start(args ...string) *sim.Process {
	p, err := n.Start(sim.Command{Args: args})
	n.check(err)
	return p
}

func (n *node) wait(p *sim.Process) int {
	select {
	case <-p.Done:
	case <-time.After(patience):
		n.fatalf("it hangs:\n%s%s", p.Stdout(), p.Stderr())
	}
	return p.ExitCode()
}

// exits returns the process's log.
func (n *node) exits(code int, p *sim.Process) string {
	if got := n.wait(p); got != code || strings.Contains(p.Stderr(), "goroutine ") {
		n.fatalf("exit %d, want %d:\n%s%s", got, code, p.Stdout(), p.Stderr())
	}
	return p.Stderr()
}

func (n *node) run(code int) string { return n.exits(code, n.start("nodeagent", "run")) }

func (n *node) until(what string, holds func() bool) {
	for started := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(started) > patience {
			n.fatalf("still waiting for %s", what)
		}
	}
}

func (n *node) wantVerdicts(want ...string) {
	var got []string
	n.cloud.With(func() { got = slices.Clone(n.Verdicts) })
	if !slices.Equal(got, want) {
		n.fatalf("the verdicts are %q, want %q", got, want)
	}
}

// volume adds a volume that the tags {Name: "NAME-{node_id}"} find. Its content is zeros, noise, or
// an ext4 or xfs filesystem with its own id in the file `precious`.
func (n *node) volume(name, content string, v *sim.Volume) *sim.Volume {
	if v.Tags == nil {
		v.Tags = map[string]string{"Name": name + "-00"}
	}
	n.check(n.cloud.AddVolume(v))
	switch content {
	case "zeros":
	case "noise":
		n.patch(v, 0, noise(v.Size))
	default:
		n.mkfs(v, content)
	}
	return v
}

func (n *node) mkfs(v *sim.Volume, kind string, options ...string) {
	dir, err := os.MkdirTemp("", "content")
	n.check(err)
	defer os.RemoveAll(dir)
	precious := filepath.Join(dir, "precious")
	n.check(os.WriteFile(precious, []byte(v.ID), 0o644))
	source := []string{"-F", "-d", dir}
	if kind == "xfs" {
		source = []string{"-f", "-p", filepath.Join(dir, "proto")}
		n.check(os.WriteFile(source[2], fmt.Appendf(nil, "-\n0 0\nd--755 0 0\nprecious ---644 0 0 %s\n$\n", precious), 0o644))
	}
	n.onImage("", slices.Concat([]string{"mkfs." + kind, "-q"}, source, options, []string{v.Path()})...)
}

// onImage runs a tool outside the machine, on an image file.
func (n *node) onImage(input string, args ...string) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		n.fatalf("%q: %v: %s", args, err, output)
	}
}

func (n *node) patch(v *sim.Volume, offset int64, content io.Reader) {
	_, err := io.Copy(io.NewOffsetWriter(v.Image, offset), content)
	n.check(err)
}

func noise(length int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), length) }

func zeros(length int64) io.Reader { return strings.NewReader(strings.Repeat("\x00", int(length))) }
