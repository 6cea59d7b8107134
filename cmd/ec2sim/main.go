// Command ec2sim boots a nodeagent config on a simulated instance, with no AWS account.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"nodeagent/cmd/ec2sim/sim"
)

const usage = `ec2sim boots a nodeagent config on a simulated EC2 instance, with a blank volume for each one in it.

Usage: sudo ec2sim [flags] CONFIG

The hook script and S3 objects are taken from the config's folder, by their base names.

A hook gets its own processes, mounts, /dev, /sys, /run and /tmp, and a network with nothing but the
simulated AWS. What it writes goes to a throw-away layer. It still runs as root on this kernel, and can
read this computer's root filesystem. That guards against accidents, not against a script you distrust.
There is no systemd and no internet.

Example:
  sudo bin/ec2sim --replace --then 'ls -l /srv/data' packaging/examples/demo/config.yaml

Flags:
`

type options struct {
	config, agent, nodeID string
	tags                  map[string]string
	then                  []string
	replace, shell, xen   bool
	latency, attachDelay  time.Duration
}

func main() {
	self, _ := os.Executable() // without it, --agent is needed
	var o options
	pflag.StringVar(&o.agent, "agent", filepath.Join(filepath.Dir(self), "nodeagent"), "the nodeagent binary's `PATH`")
	pflag.StringVar(&o.nodeID, "node-id", "00", "the `TEXT` of the instance's node_id tag")
	pflag.StringToStringVar(&o.tags, "tag", nil, "another instance tag, as `KEY=VALUE`")
	pflag.StringArrayVar(&o.then, "then", nil, "a shell `COMMAND` to run on the instance after each boot; repeatable")
	pflag.BoolVar(&o.replace, "replace", false, "then destroy the instance, and boot its replacement")
	pflag.BoolVar(&o.shell, "shell", false, "end in a shell on the instance, even if the boot failed")
	pflag.BoolVar(&o.xen, "xen", false, "present volumes as Xen disks, not NVMe")
	pflag.DurationVar(&o.latency, "latency", 50*time.Millisecond, "the time of an API call")
	pflag.DurationVar(&o.attachDelay, "attach-delay", 2*time.Second, "the time of an attach")
	pflag.CommandLine.SortFlags = false
	pflag.Usage = func() { fmt.Fprint(os.Stderr, usage, pflag.CommandLine.FlagUsages()) }
	pflag.Parse()
	if pflag.NArg() != 1 {
		pflag.Usage()
		os.Exit(2)
	}
	o.config = pflag.Arg(0)
	if err := simulate(o); err != nil {
		fmt.Fprintln(os.Stderr, "ec2sim:", err)
		if failed, ok := errors.AsType[exitError](err); ok {
			os.Exit(max(failed.code, 1))
		}
		os.Exit(1)
	}
}

// simulate needs no signal handler: the kernel frees everything when this process ends.
func simulate(o options) error {
	cloud := sim.NewCloud()
	defer cloud.Close()
	cloud.Latency, cloud.AttachDelay = o.latency, o.attachDelay
	n, err := newNode(cloud, o)
	if err != nil {
		return err
	}
	m, err := n.launch()
	if err != nil {
		return err
	}
	boot := append([]string{"nodeagent run"}, o.then...)
	err = show(m, append([]string{"nodeagent run --dry-run"}, boot...)...)
	if err == nil && o.replace {
		fmt.Printf("\n== Destroying %s, with its root disk\n", m.ID)
		cloud.Terminate(m.Instance)
		if m, err = n.launch(); err != nil {
			return err
		}
		err = show(m, boot...)
	}
	if o.shell {
		fmt.Printf("\n== A shell on %s; exit destroys it\n", m.ID)
		return errors.Join(err, attend(m, os.Stdin, "TERM="+os.Getenv("TERM"), `PS1=\h:\w# `, "bash", "--norc"))
	}
	return err
}

type exitError struct {
	command string
	code    int
}

func (e exitError) Error() string { return fmt.Sprintf("`%s` exited with %d", e.command, e.code) }

func show(m *sim.Machine, commands ...string) error {
	for _, command := range commands {
		fmt.Printf("\n%s# %s\n", m.ID, command)
		if err := attend(m, nil, "bash", "-c", command); err != nil {
			return err
		}
	}
	return nil
}

func attend(m *sim.Machine, stdin *os.File, args ...string) error {
	p, err := m.Start(sim.Command{Args: args, Stdin: stdin, Stdout: os.Stdout, Stderr: os.Stderr})
	if err != nil {
		return err
	}
	if code := p.ExitCode(); code != 0 {
		return exitError{args[len(args)-1], code}
	}
	return nil
}
