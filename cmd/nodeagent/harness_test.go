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
	"nodeagent/cmd/ec2sim/simtest"
)

const (
	patience = simtest.Patience
	mib      = 1 << 20
)

var agentBinary = simtest.Agent()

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
	fatalf simtest.Fatalf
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

func (n *node) boot(options sim.MachineOptions) {
	n.Machine = simtest.Boot(n.fatalf, n.cloud, n.cloud.Launch(n.group), options).Machine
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

// driver is made for each use, since a replacement changes the machine and a script changes fatalf.
func (n *node) driver() simtest.Driver { return simtest.Driver{Machine: n.Machine, Fatalf: n.fatalf} }

func (n *node) check(err error)                       { n.fatalf.Check(err) }
func (n *node) until(what string, holds func() bool)  { n.fatalf.Until(what, holds) }
func (n *node) wait(p *sim.Process)                   { n.fatalf.Wait(p) }
func (n *node) exits(code int, p *sim.Process) string { return n.fatalf.Exits(code, p) }
func (n *node) write(path, content string)            { n.driver().Write(path, content) }
func (n *node) sh(script string) string               { return n.driver().Sh(script) }
func (n *node) start(args ...string) *sim.Process     { return n.driver().Spawn(args...) }

func (n *node) configure(config string) { n.write("/etc/nodeagent/config.yaml", config) }

func (n *node) run(code int) string { return n.exits(code, n.start("nodeagent", "run")) }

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
	n.fill(v, content)
	return v
}

func (n *node) fill(v *sim.Volume, content string) {
	switch content {
	case "zeros":
	case "noise":
		n.patch(v, 0, noise(v.Size))
	default:
		n.mkfs(v, content)
	}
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
