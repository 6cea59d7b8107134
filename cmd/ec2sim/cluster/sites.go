package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"nodeagent/agent/config"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/volumes"
)

// sites adds to the command `sim` a second cluster, on a network of its own: one for a drill, or one in another region.
type sites struct {
	home   *Cluster
	second atomic.Pointer[Cluster]
	// adding is held while the second cluster is made.
	adding sync.Mutex
}

const drillName = "drill"

var copySetting = regexp.MustCompile(`(?m)^ +copy: *\{.*\}.*\n`)

// NodesOfAllSites is Nodes, followed by those of the second cluster if there is one.
func (c *Cluster) NodesOfAllSites() []*Node {
	if second := c.sites.second.Load(); second != nil {
		return append(c.Nodes(), second.Nodes()...)
	}
	return c.Nodes()
}

func (s *sites) control(args []string) (output string, code int) {
	line, second := strings.Join(args, " "), s.second.Load()
	add, adds := map[string]func(*config.Config, string) error{"drill": s.addDrill, "lose-region": s.loseRegion}[line]
	switch {
	case adds:
		if err := s.add(add); err != nil {
			return fmt.Sprintln("sim:", err), 1
		}
		return "the cluster " + s.second.Load().options.Name + " is in service on blank volumes\n", 0
	case second == nil:
	// Once the region is lost, only the second cluster is left.
	case second.Cloud != s.home.Cloud, len(args) > 1 && s.home.Node(args[1]) == nil && second.Node(args[1]) != nil:
		return second.control(args)
	}
	return s.home.control(args)
}

// add passes the newest image's config to build, both parsed and as text.
func (s *sites) add(build func(*config.Config, string) error) error {
	s.adding.Lock()
	defer s.adding.Unlock()
	if s.second.Load() != nil {
		return errors.New("there is a second cluster already")
	}
	s.home.mu.Lock()
	newest := s.home.images[len(s.home.images)-1]
	s.home.mu.Unlock()
	return build(newest.configs[s.home.nodeIDs()[0]], string(newest.files[config.DefaultPath]))
}

func (s *sites) addDrill(cfg *config.Config, text string) error {
	name := regexp.MustCompile(`(nodeagent:cluster"?: *"?|group: *"?)` + regexp.QuoteMeta(s.home.options.Name) + `\b`)
	ownTags := !slices.ContainsFunc(cfg.Volumes, func(v volumes.Spec) bool { return v.Tags[clusterTag] != s.home.options.Name })
	if cfg.DNS.Name != "" || !ownTags {
		return fmt.Errorf("a drill needs a config with no dns, whose volumes have the tag %s: %s", clusterTag, s.home.options.Name)
	}
	return s.start(s.home.Cloud, drillName, sim.Zone, name.ReplaceAllString(text, "${1}"+drillName))
}

func (s *sites) loseRegion(cfg *config.Config, text string) error {
	if !copySetting.MatchString(text) {
		return errors.New("the config copies no set; give `backup` a line such as `copy: {region: us-west-2}`")
	}
	cloud, region := s.home.Cloud, cfg.Backup.Copy.Region
	for _, g := range s.home.Groups() {
		cloud.With(func() { g.Boot = nil })
	}
	cloud.With(func() { cloud.Down = true })
	for _, n := range s.home.Nodes() {
		cloud.Terminate(n.Instance)
	}
	other := cloud.MoveRegion(region)
	other.Latency, other.AttachDelay = cloud.Latency, cloud.AttachDelay
	if err := s.home.Workstation.Reach(region, other); err != nil {
		return err
	}
	return s.start(other, s.home.options.Name, region+"a", text)
}

// start returns once the second cluster is in service. It makes no copies of its own.
func (s *sites) start(cloud *sim.Cloud, name, zone, text string) error {
	dir, err := os.MkdirTemp("", "ec2sim")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	o := s.home.options
	if err := os.CopyFS(dir, os.DirFS(filepath.Dir(o.Config))); err != nil {
		return err
	}
	o.Name, o.NodeIDs, o.Config = name, s.home.nodeIDs(), filepath.Join(dir, filepath.Base(o.Config))
	if err := os.WriteFile(o.Config, []byte(copySetting.ReplaceAllString(text, "")), 0o644); err != nil {
		return err
	}
	c, err := New(cloud, o)
	if err != nil {
		return err
	}
	groups, all := c.Groups(), cloud.Volumes()
	cloud.With(func() {
		for _, g := range groups {
			g.Zone, g.VPC = zone, "vpc-second"
		}
		for _, v := range all {
			if cloud != s.home.Cloud {
				v.Zone = zone
			}
		}
	})
	s.second.Store(c)
	c.Start()
	return c.AwaitWhole()
}
