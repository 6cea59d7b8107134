package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/packaging"
)

// An image is the config's folder at one moment.
type image struct {
	// files are what each instance starts with, by path.
	files map[string][]byte
	// configs has the expanded config of each node id.
	configs map[string]*config.Config
}

// buildImage also puts the sources that the config names in S3, Parameter Store and Secrets Manager.
func (c *Cluster) buildImage(nodeIDs []string) (*image, error) {
	text, err := os.ReadFile(c.options.Config)
	if err != nil {
		return nil, err
	}
	written, err := config.Parse(c.options.Config, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	if written.NodeID != "" && len(nodeIDs) > 1 {
		return nil, errors.New("the config sets node_id, so every node would be the same one; remove that key")
	}
	built := &image{map[string][]byte{config.DefaultPath: text}, map[string]*config.Config{}}
	for _, id := range nodeIDs {
		cfg, err := c.expand(written, id)
		if err != nil {
			return nil, err
		}
		locations := []string{cfg.Hooks.Script}
		for _, f := range cfg.Files {
			locations = append(locations, f.Source)
		}
		for _, location := range locations {
			if err := c.provide(built, cfg, location); err != nil {
				return nil, err
			}
		}
		built.configs[id] = cfg
	}
	return built, nil
}

func (c *Cluster) expand(written *config.Config, nodeID string) (*config.Config, error) {
	tags := c.instanceTags(written, nodeID)
	for _, key := range written.TagsUsed("") {
		if _, ok := tags[key]; !ok {
			return nil, fmt.Errorf("the config uses the instance tag %s; give it with --tag %[1]s=VALUE", key)
		}
	}
	return written.Expand(config.Values{NodeID: cmp.Or(written.NodeID, nodeID), NodeIP: cmp.Or(c.options.IPs[nodeID], "10.0.0.10"), Tags: tags})
}

// provide puts the config's neighbour of the same name at a location. A secret with no such file is random.
func (c *Cluster) provide(to *image, cfg *config.Config, location string) error {
	if location == "" {
		return nil
	}
	content, err := os.ReadFile(filepath.Join(filepath.Dir(c.options.Config), path.Base(location)))
	scheme, name, _ := strings.Cut(location, "://")
	secrets := map[string]map[string]string{"ssm": c.Cloud.Parameters, "secretsmanager": c.Cloud.Secrets}[scheme]
	switch {
	case secrets != nil && (err == nil || errors.Is(err, fs.ErrNotExist)):
		c.Cloud.With(func() { secrets[name] = cmp.Or(string(content), secrets[name], randomSecret(cfg.Files, location)) })
	case err != nil:
		return fmt.Errorf("%w; it stands in for %s, so put a copy there", err, location)
	case scheme == "s3":
		c.Cloud.With(func() { c.Cloud.Objects[name] = content })
	default:
		to.files[location] = content
	}
	return nil
}

// Publish makes the config's folder, as it is now, the newest version of every group's launch template.
func (c *Cluster) Publish() error {
	built, err := c.buildImage(c.nodeIDs())
	if err != nil {
		return err
	}
	return c.publish(built)
}

// publish also gives the groups the role that `nodeagent iam-policy` asks for.
func (c *Cluster) publish(built *image) error {
	if err := c.Workstation.WriteFile("/root/config.yaml", built.files[config.DefaultPath], 0o644); err != nil {
		return err
	}
	document, err := c.Workstation.Shell("nodeagent iam-policy --config /root/config.yaml")
	if err != nil {
		return err
	}
	policy := &sim.Policy{}
	if err := json.Unmarshal([]byte(document), policy); err != nil {
		return fmt.Errorf("read the output of nodeagent iam-policy: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.images = append(c.images, built)
	c.Cloud.With(func() {
		for _, g := range c.groups {
			g.LatestVersion, g.Policy = len(c.images), policy
		}
	})
	return nil
}

// install writes the files, and nodeagent's units as its packages do.
func (i *image) install(m *sim.Machine) error {
	err := m.Do(func() error {
		const packaged = "/usr/bin/nodeagent"
		return errors.Join(os.RemoveAll(packaged), os.Symlink(sim.AgentPath, packaged))
	})
	for location, content := range i.files {
		err = errors.Join(err, m.WriteFile(location, content, 0o644))
	}
	for name, content := range packaging.Units() {
		err = errors.Join(err, m.WriteFile("/lib/systemd/system/"+name, content, 0o644))
	}
	return err
}
