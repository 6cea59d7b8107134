package config

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"nodeagent/internal/problem"
)

// Values fills the placeholders.
type Values struct {
	NodeID, NodeIP string
	Tags           map[string]string
}

// placeholderPattern also takes in a leading $, so that ${node_id} can be seen and left alone.
var placeholderPattern = regexp.MustCompile(`\$?\{(?:node_id|node_ip|tag:[^{}\n]+)\}`)

// Substitute replaces each placeholder in text, in one pass, by what value gives for its name:
// node_id, node_ip or tag:KEY.
func Substitute(text string, value func(name string) string) string {
	return placeholderPattern.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '$' {
			return match
		}
		return value(match[1 : len(match)-1])
	})
}

// Placeholders lists the names of the placeholders in text.
func Placeholders(text string) []string {
	var names []string
	Substitute(text, func(name string) string {
		names = append(names, name)
		return ""
	})
	return names
}

// Lookup returns the value of a placeholder.
func (v Values) Lookup(name string) string {
	switch name {
	case "node_id":
		return v.NodeID
	case "node_ip":
		return v.NodeIP
	}
	return v.Tags[strings.TrimPrefix(name, "tag:")]
}

// rewrite returns a copy of the config with each value that may hold placeholders passed through change.
func (c *Config) rewrite(change func(key, text string, isPath bool) string) *Config {
	changeAll := func(key string, values map[string]string) map[string]string {
		changed := maps.Clone(values)
		for _, name := range slices.Sorted(maps.Keys(values)) {
			changed[name] = change(key+name, values[name], false)
		}
		return changed
	}
	out := *c
	out.Volumes, out.Files = slices.Clone(c.Volumes), slices.Clone(c.Files)
	for i := range out.Volumes {
		v, key := &out.Volumes[i], fmt.Sprintf("volumes[%d].", i)
		if v.Name == path.Base(v.Mount) {
			v.Name = change(key+"name", v.Name, false)
		}
		v.Tags, v.Mount = changeAll(key+"tags.", v.Tags), change(key+"mount", v.Mount, true)
	}
	for i := range out.Files {
		f, key := &out.Files[i], fmt.Sprintf("files[%d].", i)
		f.Path, f.Source = change(key+"path", f.Path, true), change(key+"source", f.Source, true)
		f.JSONKey = change(key+"json_key", f.JSONKey, false)
		if !f.literal {
			f.Content = change(key+"content", f.Content, false)
		}
	}
	out.Hooks.Script, out.Hooks.Env = change("hooks.script", c.Hooks.Script, true), changeAll("hooks.env.", c.Hooks.Env)
	out.Lifecycle.LaunchHook = change("lifecycle.launch_hook", c.Lifecycle.LaunchHook, false)
	out.Lifecycle.TerminateHook = change("lifecycle.terminate_hook", c.Lifecycle.TerminateHook, false)
	out.Lifecycle.Group = change("lifecycle.group", c.Lifecycle.Group, false)
	out.DNS.Name = change("dns.name", c.DNS.Name, false)
	if c.InstanceStore != nil {
		out.InstanceStore = new(*c.InstanceStore)
		out.InstanceStore.Mount = change("instance_store.mount", c.InstanceStore.Mount, true)
	}
	return &out
}

// TagsUsed lists the instance tags that placeholders need, in the keys that start with prefix.
func (c *Config) TagsUsed(prefix string) []string {
	var tags []string
	c.rewrite(func(key, text string, _ bool) string {
		for _, name := range Placeholders(text) {
			if tag, ok := strings.CutPrefix(name, "tag:"); ok && strings.HasPrefix(key, prefix) {
				tags = append(tags, tag)
			} else if name == "node_id" && c.NodeID == "" && strings.HasPrefix(key, prefix) {
				tags = append(tags, c.NodeIDTag)
			}
		}
		return text
	})
	slices.Sort(tags)
	return slices.Compact(tags)
}

// Expand returns the config of one node, and leaves c as it is.
func (c *Config) Expand(values Values) (*Config, error) {
	r := &report{config: c}
	out := c.rewrite(func(key, text string, isPath bool) string {
		return Substitute(text, func(name string) string {
			value := values.Lookup(name)
			switch {
			// A value of dots alone can join its neighbours to make "..".
			case isPath && (strings.Trim(value, ".") == "" || strings.Contains(value, "/")):
				r.fail(key, problem.New("{%s} is %q, which would move this path elsewhere", name, value).WithRemedy("give it a value that is a plain name"))
			case key == "dns.name" && name == "node_id":
				r.checkNodeIDIsLabel(value)
			}
			return value
		})
	})
	out.DNS.Name = strings.ToLower(strings.TrimSuffix(out.DNS.Name, "."))
	r = &report{config: out, errors: r.errors}
	r.check()
	if err := r.err(); err != nil {
		return nil, err
	}
	return out, nil
}
