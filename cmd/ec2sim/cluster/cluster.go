// Package cluster builds, in the simulator, everything that a nodeagent config takes for granted: a
// group and volumes for each node, an image, a network with names, and a workstation.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"nodeagent/agent/config"
	"nodeagent/cmd/ec2sim/sim"
)

const (
	clusterTag = "nodeagent:cluster"
	// diskSize is that of each volume and local disk. They take space only as they fill.
	diskSize = 8 << 30
)

// Options describe a cluster.
type Options struct {
	// Config is the path of the config. Its folder holds the hook script and the sources of files.
	Config string
	// Agent is the path of a nodeagent binary.
	Agent string
	// Name is the value of the tag nodeagent:cluster, and starts the name of a group that the config does not name.
	Name string
	// NodeIDs has one id for each node.
	NodeIDs []string
	// IPs are fixed addresses in 10.0.0.0/8, by node id. A node without one has a new address on each instance.
	IPs map[string]string
	// Tags go on every instance.
	Tags map[string]string
	// Shares are directories of this computer, by the path at which every machine sees them.
	Shares map[string]string
	Xen    bool
}

// Cluster is a group for each node, and a workstation on their network.
type Cluster struct {
	Cloud *sim.Cloud
	// Workstation has an operator's credentials, and the command `sim`.
	Workstation *sim.Machine

	options Options
	sites   sites

	mu     sync.Mutex
	groups []*group
	// images has one for each version of the launch templates.
	images []*image
	// nodes has every machine that was booted, oldest first.
	nodes      []*Node
	lastIP     netip.Addr
	bootErrors []error
}

type group struct {
	*sim.Group
	nodeID string
	// atLaunch holds the volumes that the config expects to find attached, by device.
	atLaunch map[string]*sim.Volume
}

// New makes the groups, the volumes and the workstation. It launches nothing.
func New(cloud *sim.Cloud, o Options) (*Cluster, error) {
	c := &Cluster{Cloud: cloud, options: o, lastIP: netip.MustParseAddr("10.0.100.0")}
	c.sites.home = c
	first, err := c.buildImage(o.NodeIDs)
	if err != nil {
		return nil, err
	}
	if err := c.bootWorkstation(); err != nil {
		return nil, err
	}
	for _, id := range o.NodeIDs {
		if err := c.addGroup(id, first.configs[id]); err != nil {
			return nil, err
		}
	}
	return c, c.publish(first)
}

func (c *Cluster) instanceTags(written *config.Config, nodeID string) map[string]string {
	tags := map[string]string{written.NodeIDTag: nodeID, clusterTag: c.options.Name}
	maps.Copy(tags, c.options.Tags)
	return tags
}

func (c *Cluster) addGroup(nodeID string, cfg *config.Config) error {
	l := cfg.Lifecycle
	g := &group{nodeID: nodeID, atLaunch: map[string]*sim.Volume{}, Group: &sim.Group{
		Name: cmp.Or(l.Group, c.options.Name+"-"+nodeID), IP: c.options.IPs[nodeID], Tags: c.instanceTags(cfg, nodeID),
		MaxSize: 2, LaunchHook: l.LaunchHook, TerminateHook: l.TerminateHook,
	}}
	if c.find(g.Name) != nil {
		return fmt.Errorf("two nodes would have the group %s; put {node_id} in lifecycle.group", g.Name)
	}
	for _, spec := range cfg.Volumes {
		if spec.ID != "" && len(c.Groups()) > 0 {
			return fmt.Errorf("every node would claim the volume %s; select it by tags that have {node_id}", spec.ID)
		}
		v := &sim.Volume{ID: spec.ID, Size: diskSize, Tags: maps.Clone(spec.Tags)}
		if err := c.Cloud.AddVolume(v); err != nil {
			return err
		}
		if !spec.Attachable() {
			g.atLaunch[spec.Device] = v
		}
	}
	c.Cloud.AddGroup(g.Group)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups = append(c.groups, g)
	return nil
}

// Groups returns each node's group, in order.
func (c *Cluster) Groups() (groups []*sim.Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		groups = append(groups, g.Group)
	}
	return groups
}

// find takes a group's name or a node id.
func (c *Cluster) find(name string) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.groups, func(g *group) bool { return g.Name == name || g.nodeID == name }); i >= 0 {
		return c.groups[i]
	}
	return nil
}

func (c *Cluster) nodeIDs() (ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		ids = append(ids, g.nodeID)
	}
	return ids
}

// Start lets the groups launch. From now on each instance starts nodeagent's units, and is replaced if it ends.
func (c *Cluster) Start() {
	for _, g := range c.Groups() {
		c.startGroup(g)
	}
}

func (c *Cluster) startGroup(g *sim.Group) {
	c.Cloud.With(func() { g.Boot = c.bootAndStart })
	c.Cloud.Scale(g, 1)
}

// AddNode publishes the config's folder as it is now, and starts one more node from it.
func (c *Cluster) AddNode(nodeID string) error {
	if c.find(nodeID) != nil {
		return fmt.Errorf("there is a node %s already", nodeID)
	}
	built, err := c.buildImage(append(c.nodeIDs(), nodeID))
	if err != nil {
		return err
	}
	if err := c.addGroup(nodeID, built.configs[nodeID]); err != nil {
		return err
	}
	if err := c.publish(built); err != nil {
		return err
	}
	c.startGroup(c.find(nodeID).Group)
	return nil
}

// Err returns the simulator's own failures to boot a machine.
func (c *Cluster) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(c.bootErrors...)
}
