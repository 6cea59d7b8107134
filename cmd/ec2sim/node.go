package main

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"

	"nodeagent/agent/config"
	"nodeagent/cmd/ec2sim/sim"
)

const nodeIP = "10.0.0.10"

// A node is what a config takes for granted: a group, its volumes, and files on the image and in S3.
type node struct {
	options
	cloud *sim.Cloud
	group *sim.Group
	// image holds the files that each instance starts with, by path.
	image map[string][]byte
	// atLaunch holds the volumes that the config expects to find attached, by device.
	atLaunch map[string]*sim.Volume
}

func newNode(cloud *sim.Cloud, o options) (*node, error) {
	text, err := os.ReadFile(o.config)
	if err != nil {
		return nil, err
	}
	written, err := config.Parse(o.config, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	tags := map[string]string{written.NodeIDTag: o.nodeID}
	maps.Copy(tags, o.tags)
	for _, key := range written.TagsUsed("") {
		if _, ok := tags[key]; !ok {
			return nil, fmt.Errorf("the config uses the instance tag %s; give it with --tag %[1]s=VALUE", key)
		}
	}
	cfg, err := written.Expand(config.Values{NodeID: cmp.Or(written.NodeID, o.nodeID), NodeIP: nodeIP, Tags: tags})
	if err != nil {
		return nil, err
	}
	n := &node{options: o, cloud: cloud, image: map[string][]byte{config.DefaultPath: text}, atLaunch: map[string]*sim.Volume{}}
	l := cfg.Lifecycle
	n.group = cloud.AddGroup(&sim.Group{Name: cmp.Or(l.Group, "node-"+o.nodeID), IP: nodeIP, Tags: tags, LaunchHook: l.LaunchHook, TerminateHook: l.TerminateHook})
	for _, spec := range cfg.Volumes {
		v := &sim.Volume{ID: spec.ID, Tags: spec.Tags}
		if err := cloud.AddVolume(v); err != nil {
			return nil, err
		}
		if !spec.Attachable() {
			n.atLaunch[spec.Device] = v
		}
	}
	for _, f := range cfg.Files {
		if err := n.provide(f.Source); err != nil {
			return nil, err
		}
	}
	return n, n.provide(cfg.Hooks.Script)
}

// provide puts the config's neighbour of the same name at a location: in S3, or on the image.
func (n *node) provide(location string) error {
	if location == "" {
		return nil
	}
	content, err := os.ReadFile(filepath.Join(filepath.Dir(n.config), path.Base(location)))
	if err != nil {
		return fmt.Errorf("%w; it stands in for %s, so put a copy there", err, location)
	}
	if bucket, key, inS3 := config.S3Location(location); inS3 {
		n.cloud.Objects[bucket+"/"+key] = content
	} else {
		n.image[location] = content
	}
	return nil
}

func (n *node) launch() (*sim.Machine, error) {
	m, err := n.cloud.Boot(n.cloud.Launch(n.group), sim.MachineOptions{Agent: n.agent, Xen: n.xen})
	if err != nil {
		return nil, err
	}
	for location, content := range n.image {
		if err := m.WriteFile(location, content, 0o644); err != nil {
			return nil, err
		}
	}
	for device, v := range n.atLaunch {
		if err := n.cloud.Attach(v, m.Instance, device); err != nil {
			return nil, err
		}
	}
	fmt.Printf("== Launched %s in the group %s\n", m.ID, n.group.Name)
	return m, nil
}
