package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
)

// simulateNode runs each command in view, in place of nodeagent's units.
func simulateNode(c *cluster.Cluster, o options) error {
	m, err := launch(c)
	if err != nil {
		return err
	}
	boot := append([]string{"nodeagent run"}, o.then...)
	err = show(m, m.ID, append([]string{"nodeagent run --dry-run"}, boot...)...)
	if err == nil && o.replace {
		fmt.Printf("\n== Destroying %s, with its root disk\n", m.ID)
		c.Cloud.Terminate(m.Instance)
		if m, err = launch(c); err != nil {
			return err
		}
		err = show(m, m.ID, boot...)
	}
	if o.shell {
		fmt.Printf("\n== A shell on %s; exit destroys it\n", m.ID)
		return errors.Join(err, shell(m, m.ID))
	}
	return err
}

func launch(c *cluster.Cluster) (*sim.Machine, error) {
	n, err := c.Boot(c.Cloud.Launch(c.Groups()[0]))
	if err != nil {
		return nil, err
	}
	fmt.Printf("== Launched %s in the group %s\n", n.ID, n.Group.Name)
	return n.Machine, nil
}

func simulateCluster(c *cluster.Cluster, o options) error {
	const host, scriptPath = "workstation", "/root/script"
	if o.script != "" {
		script, err := os.ReadFile(o.script)
		if err != nil {
			return err
		}
		if err := c.Workstation.WriteFile(scriptPath, script, 0o644); err != nil {
			return err
		}
	}
	fmt.Printf("== Launching the %d nodes of the cluster %s\n", len(o.NodeIDs), o.Name)
	c.Start()
	err := awaitLaunch(c)
	if err == nil {
		for _, n := range c.Serving() {
			fmt.Printf("== %s is in service: %s at %s\n", n.Group.Name, n.ID, n.IP)
		}
		err = show(c.Workstation, host, o.then...)
	}
	if err == nil && o.script != "" {
		err = attend(c.Workstation, nil, "bash", scriptPath)
	}
	if o.shell || err == nil && o.script == "" && len(o.then) == 0 {
		if err != nil {
			fmt.Println(err)
		}
		fmt.Printf("\n== A shell on the workstation; exit destroys the cluster. Try:\n  nodeagent nodes --cluster %[1]s\n"+
			"  nodeagent roll --cluster %[1]s --all\n%s\n", o.Name, cluster.Help)
		err = errors.Join(err, shell(c.Workstation, host))
	}
	return errors.Join(err, c.Err())
}

// awaitLaunch shows, now and then, the last words of each node that is slow.
func awaitLaunch(c *cluster.Cluster) error {
	outcome := make(chan error)
	go func() { outcome <- c.AwaitWhole() }()
	for {
		select {
		case err := <-outcome:
			return err
		case <-time.After(20 * time.Second):
		}
		for _, n := range c.Nodes() {
			if state := n.System.State("nodeagent"); state == "activating" {
				log := strings.TrimSpace(n.System.Journal("nodeagent.service"))
				fmt.Printf("== %s is still launching: %s\n", n.Group.Name, log[strings.LastIndexByte(log, '\n')+1:])
			}
		}
	}
}

type exitError struct {
	command string
	code    int
}

func (e exitError) Error() string { return fmt.Sprintf("`%s` exited with %d", e.command, e.code) }

func show(m *sim.Machine, host string, commands ...string) error {
	for _, command := range commands {
		fmt.Printf("\n%s# %s\n", host, command)
		if err := attend(m, nil, "bash", "-c", command); err != nil {
			return err
		}
	}
	return nil
}

func shell(m *sim.Machine, host string) error {
	return attend(m, os.Stdin, "TERM="+os.Getenv("TERM"), "PS1="+host+`:\w# `, "bash", "--norc")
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
