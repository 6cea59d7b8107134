package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/cmd/ec2sim/sim"
)

// Help describes the workstation's command `sim`.
const Help = `  sim image                  publish the config's folder, as it is now, as a new image
  sim image --broken         publish one whose hook script was cut short, which fails before a handover
  sim image --bad-configure  publish one whose configure function fails, after the handover
  sim image --dies           publish one whose service stops 20 s after it has come up
  sim kill NODE              end a node's instance without warning
  sim add ID                 publish, and start one more node
  sim rotate SOURCE          give a secret, such as ssm:///db/password, a new random value
  sim drill                  start the cluster "drill" from the same config, in another VPC
  sim lose-region            end this region, and start the cluster blank in that of backup.copy
  sim wait                   wait until every node is in service and none is in reserve, or a launch fails
  sim run NODE COMMAND       run a shell command on a node, with no input
  sim log NODE               print the output of its units
NODE is a node id, a group or an instance id.
`

func (c *Cluster) bootWorkstation() error {
	instance := c.Cloud.Launch(nil)
	c.Cloud.With(func() { instance.IP = sim.SwitchIP })
	n, err := c.bootMachine(instance)
	if err != nil {
		return err
	}
	c.Workstation = n.Machine
	profile := fmt.Sprintf("[default]\nregion = %s\naws_access_key_id = %s\naws_secret_access_key = none\n", sim.Region, sim.OperatorKey)
	return errors.Join(n.BecomeSwitch(), n.WriteFile("/root/.aws/config", []byte(profile), 0o600), n.Provide("/usr/local/bin/sim", c.sites.control))
}

func (c *Cluster) control(args []string) (output string, code int) {
	var err error
	switch line := strings.Join(args, " "); {
	case line == "image":
		err = c.Publish()
	case len(args) == 2 && args[0] == "image" && badReleases[args[1]] != nil:
		err = c.publishBad(badReleases[args[1]])
	case line == "wait":
		err = c.AwaitWhole()
	case len(args) == 2 && args[0] == "rotate":
		err = c.Rotate(args[1])
	case len(args) == 2 && args[0] == "add":
		err = c.AddNode(args[1])
	case len(args) == 2 && (args[0] == "kill" || args[0] == "log"), len(args) > 2 && args[0] == "run":
		output, code, err = c.controlNode(args[0], args[1], strings.Join(args[2:], " "))
	default:
		return "Usage:\n" + Help, 2
	}
	if err != nil {
		return fmt.Sprintln("sim:", err), 1
	}
	return output, code
}

func (c *Cluster) controlNode(verb, name, command string) (output string, code int, err error) {
	n := c.Node(name)
	switch {
	case n == nil:
		return "", 0, fmt.Errorf("no running node is called %s; `nodeagent nodes --cluster %s` lists them", name, c.options.Name)
	case verb == "kill":
		c.Cloud.Terminate(n.Instance)
		return "killed " + n.ID + "\n", 0, nil
	case verb == "log":
		return n.System.Journal(""), 0, nil
	}
	p, err := n.Start(sim.Command{Args: []string{"bash", "-c", "exec 2>&1\n" + command}})
	if err != nil {
		return "", 0, err
	}
	code = p.ExitCode()
	return p.Stdout(), code, nil
}

// Node returns the node with an instance id, or the oldest that still runs for a node id or a group, or nil.
func (c *Cluster) Node(name string) *Node {
	g, nodes := c.find(name), c.Nodes()
	i := slices.IndexFunc(nodes, func(n *Node) bool {
		return n.ID == name || g != nil && n.Group == g.Group && !c.Cloud.Ended(n.Instance)
	})
	if i < 0 {
		return nil
	}
	return nodes[i]
}
