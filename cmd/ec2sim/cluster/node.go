package cluster

import (
	"errors"
	"fmt"
	"slices"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/system"
)

const runUnit = "nodeagent"

// Node is one instance with its machine.
type Node struct {
	*sim.Machine
	System *system.System

	cloud *sim.Cloud
}

// LifecycleState is Auto Scaling's, such as InService.
func (n *Node) LifecycleState() (state string) {
	n.cloud.With(func() { state = n.State })
	return state
}

// Nodes returns every node that has booted, oldest first, with those that have ended.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Boot gives an instance of one of the groups a machine, from its template's image. It starts nothing.
func (c *Cluster) Boot(instance *sim.Instance) (*Node, error) {
	g := c.find(instance.Group.Name)
	c.mu.Lock()
	c.lastIP = c.lastIP.Next()
	address, from := c.lastIP, c.images[min(instance.TemplateVersion(), len(c.images))-1]
	c.mu.Unlock()
	if g.IP == "" {
		c.Cloud.With(func() { instance.IP = address.String() })
	}
	n, err := c.bootMachine(instance)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(n.Connect(c.Workstation), from.install(n.Machine), c.attachAtLaunch(g, instance)); err != nil {
		return nil, err
	}
	if from.configs[g.nodeID].InstanceStore != nil {
		if _, err := n.AddInstanceStore(diskSize); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(c.nodes, n)
	return n, nil
}

// bootMachine makes what a node and the workstation have in common.
func (c *Cluster) bootMachine(instance *sim.Instance) (*Node, error) {
	m, err := c.Cloud.Boot(instance, sim.MachineOptions{Agent: c.options.Agent, Xen: c.options.Xen})
	if err != nil {
		return nil, err
	}
	services, err := system.Install(m)
	for point, source := range c.options.Shares {
		err = errors.Join(err, m.Share(source, point))
	}
	return &Node{m, services, c.Cloud}, err
}

func (c *Cluster) attachAtLaunch(g *group, instance *sim.Instance) (err error) {
	for device, v := range g.atLaunch {
		// While the instance before it still runs, a new one gets a blank volume.
		if c.Cloud.Holder(v) != nil {
			v = &sim.Volume{Size: diskSize}
			err = errors.Join(err, c.Cloud.AddVolume(v))
		}
		err = errors.Join(err, c.Cloud.Attach(v, instance, device))
	}
	return err
}

func (c *Cluster) bootAndStart(instance *sim.Instance) {
	n, err := c.Boot(instance)
	if err == nil {
		_, err = n.Shell("systemctl enable --now --no-block nodeagent-volumes nodeagent-watch " + runUnit)
	}
	if err != nil && !c.Cloud.Ended(instance) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bootErrors = append(c.bootErrors, fmt.Errorf("boot %s: %w", instance.ID, err))
	}
}
