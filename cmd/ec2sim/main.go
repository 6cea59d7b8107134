// Command ec2sim boots a nodeagent config on simulated instances, with no AWS account.
package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
)

const usage = `ec2sim boots a nodeagent config on a simulated EC2 instance, or on a cluster of them.

Usage: sudo ec2sim [flags] CONFIG

Each node gets blank volumes. The hook script, S3 objects and secrets are taken from the config's
folder, by their base names. A secret that has no file there gets a random value.

A hook gets its own processes, mounts, /dev, /sys, /run and /tmp, and a network with nothing but the
other nodes and the simulated AWS. What it writes goes to a throw-away layer. It still runs as root on
this kernel, and can read this computer's root filesystem. That guards against accidents, not against a
script you distrust. A stand-in runs systemd's services. There is no internet, so install on this
computer the packages that your hooks install.

Examples:
  sudo bin/ec2sim --replace --then 'ls -l /srv/data' packaging/examples/demo/config.yaml
  sudo bin/ec2sim --nodes 3 packaging/examples/etcd/config.yaml

Flags:
`

const maxNodes = 20

type options struct {
	cluster.Options
	nodes                int
	nodeID, script       string
	then                 []string
	replace, shell       bool
	latency, attachDelay time.Duration
}

func main() {
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ec2sim:", err)
		os.Exit(2)
	}
	if err := simulate(o); err != nil {
		fmt.Fprintln(os.Stderr, "ec2sim:", err)
		if failed, ok := errors.AsType[exitError](err); ok {
			os.Exit(max(failed.code, 1))
		}
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	self, _ := os.Executable() // without it, --agent is needed
	pflag.StringVar(&o.Agent, "agent", filepath.Join(filepath.Dir(self), "nodeagent"), "the nodeagent binary's `PATH`")
	pflag.IntVar(&o.nodes, "nodes", 0, "boot a cluster of `N` nodes, 00, 01..., and open a shell on its workstation;\na line \"# ec2sim: --nodes N\" in the config sets the default")
	pflag.StringVar(&o.nodeID, "node-id", "00", "the `TEXT` of a single instance's node_id tag")
	pflag.StringToStringVar(&o.Tags, "tag", nil, "another instance tag, as `KEY=VALUE`")
	pflag.StringToStringVar(&o.IPs, "ip", nil, "a node's fixed address in 10.0.0.0/8, as `ID=ADDRESS`")
	pflag.StringToStringVar(&o.Shares, "share", nil, "show a directory of this computer on each instance, read-only, as `PATH=DIRECTORY`")
	pflag.StringArrayVar(&o.then, "then", nil, "a shell `COMMAND` to run on the instance after each boot, or on a cluster's workstation; repeatable")
	pflag.StringVar(&o.script, "workstation", "", "a bash `FILE` to run on a cluster's workstation")
	pflag.BoolVar(&o.replace, "replace", false, "then destroy the single instance, and boot its replacement")
	pflag.BoolVar(&o.shell, "shell", false, "end in a shell, even if the boot failed")
	pflag.BoolVar(&o.Xen, "xen", false, "present volumes as Xen disks, not NVMe")
	pflag.DurationVar(&o.latency, "latency", 50*time.Millisecond, "the time of an API call")
	pflag.DurationVar(&o.attachDelay, "attach-delay", 2*time.Second, "the time of an attach or a detach")
	pflag.CommandLine.SortFlags = false
	pflag.Usage = func() { fmt.Fprint(os.Stderr, usage, pflag.CommandLine.FlagUsages()) }
	pflag.Parse()
	if pflag.NArg() != 1 {
		pflag.Usage()
		os.Exit(2)
	}
	if o.Config, err = filepath.Abs(pflag.Arg(0)); err != nil {
		return o, err
	}
	if !pflag.CommandLine.Changed("nodes") {
		o.nodes = nodesAskedFor(o.Config)
	}
	if err := o.check(); err != nil {
		return o, err
	}
	return o.withNodes(), nil
}

var nodesComment = regexp.MustCompile(`(?m)^# ec2sim: --nodes (\d+)`)

// nodesAskedFor lets a config say that one node alone would wait for a quorum for ever.
func nodesAskedFor(config string) (nodes int) {
	text, _ := os.ReadFile(config) // the cluster reads it too, and reports an error
	if match := nodesComment.FindSubmatch(text); match != nil {
		nodes, _ = strconv.Atoi(string(match[1])) // one that is too large fails the check
	}
	return nodes
}

func (o options) check() error {
	for _, text := range o.IPs {
		if address, err := netip.ParseAddr(text); err != nil || !sim.Network.Contains(address) {
			return fmt.Errorf("--ip: %q is not an address in %s", text, sim.Network)
		}
	}
	switch {
	case o.nodes < 0 || o.nodes > maxNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", maxNodes)
	case o.nodes == 0 && o.script != "":
		return errors.New("--workstation is for a cluster; add --nodes")
	case o.nodes > 0 && (o.replace || pflag.CommandLine.Changed("node-id")):
		return errors.New("--replace and --node-id are for a single instance; in a cluster, try --then 'sim kill 00; sim wait'")
	}
	return nil
}

// withNodes names the cluster and its nodes.
func (o options) withNodes() options {
	if o.nodes == 0 {
		o.Name, o.NodeIDs = "node", []string{o.nodeID}
		if o.IPs == nil {
			o.IPs = map[string]string{o.nodeID: "10.0.0.10"}
		}
		return o
	}
	o.Name = filepath.Base(filepath.Dir(o.Config))
	for n := range o.nodes {
		o.NodeIDs = append(o.NodeIDs, fmt.Sprintf("%02d", n))
	}
	return o
}

// simulate needs no signal handler: the kernel frees everything when this process ends.
func simulate(o options) error {
	cloud := sim.NewCloud()
	defer cloud.Close()
	cloud.Latency, cloud.AttachDelay = o.latency, o.attachDelay
	c, err := cluster.New(cloud, o.Options)
	if err != nil {
		return err
	}
	if o.nodes == 0 {
		return simulateNode(c, o)
	}
	return simulateCluster(c, o)
}
