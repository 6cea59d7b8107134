package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"nodeagent/volumes"
)

// schema lists every key of the file, and where its value goes.
func (d *decoder) schema() reader {
	c := d.config
	return d.section(keys{
		"version":     d.choice(func(string) {}, "1"),
		"node_id_tag": d.text(&c.NodeIDTag),
		"node_id":     d.text(&c.NodeID),
		"timeout":     d.duration(&c.Timeout),
		"imds": d.section(keys{
			"max_hop_limit": d.number(&c.MaxHopLimit, 64),
			"enforce":       d.boolean(&c.EnforceIMDS),
		}),
		"volumes": d.list(d.volume),
		"files":   d.list(d.file),
		"hooks": d.section(keys{
			"script":            d.text(&c.Hooks.Script),
			"sha256":            d.text(&c.Hooks.SHA256),
			"env":               d.textMap(&c.Hooks.Env),
			"configure_timeout": d.duration(&c.Hooks.ConfigureTimeout),
			"health_timeout":    d.duration(&c.Hooks.HealthTimeout),
			"drain_timeout":     d.duration(&c.Hooks.DrainTimeout),
			"prepare":           d.command(&c.Hooks.Prepare),
			"prepare_timeout":   d.duration(&c.Hooks.PrepareTimeout),
		}),
		"health": d.section(keys{
			"check":        d.command(&c.Health.Check),
			"every":        d.duration(&c.Health.Every),
			"timeout":      d.duration(&c.Health.Timeout),
			"failures":     d.number(&c.Health.Failures, maxCount),
			"publish":      d.boolean(&c.Health.Publish),
			"metrics_file": d.text(&c.Health.MetricsFile),
		}),
		"backup":         d.backup,
		"instance_store": d.instanceStore,
		"dns": d.section(keys{
			"zone_id": d.text(&c.DNS.ZoneID),
			"name":    d.text(&c.DNS.Name),
			"ttl":     d.duration(&c.DNS.TTL),
		}),
		"lifecycle": d.section(keys{
			"launch_hook":    d.text(&c.Lifecycle.LaunchHook),
			"terminate_hook": d.text(&c.Lifecycle.TerminateHook),
			"group":          d.text(&c.Lifecycle.Group),
			"heartbeat":      d.duration(&c.Lifecycle.Heartbeat),
			"on_failure":     d.choice(func(s string) { c.Lifecycle.Abandon = s == "abandon" }, "hold", "abandon"),
		}),
	})
}

func (d *decoder) volume(key string, node *yaml.Node) error {
	if len(d.config.Volumes) == maxVolumes {
		return d.config.errorAt(key, "there are more than %d volumes, which is the most that EC2 attaches", maxVolumes)
	}
	v := volumes.Spec{Filesystem: "xfs", Fstab: true}
	err := d.section(d.withFilesystemKeys(&v, keys{
		"name":   d.text(&v.Name),
		"device": d.text(&v.Device),
		"id":     d.text(&v.ID),
		"tags":   d.textMap(&v.Tags),
		"format": d.choice(func(s string) { v.NeverFormat = s == "never" }, "if-blank", "never"),
		"fstab":  d.boolean(&v.Fstab),
		"adopt":  d.boolean(&v.Adopt),
	}))(key, node)
	d.config.Volumes = append(d.config.Volumes, v)
	return err
}

// withFilesystemKeys adds the keys that a volume and the instance store share.
func (d *decoder) withFilesystemKeys(v *volumes.Spec, own keys) keys {
	maps.Copy(own, keys{
		"mount":        d.text(&v.Mount),
		"filesystem":   d.choice(func(s string) { v.Filesystem = s }, "xfs", "ext4"),
		"mkfs_options": d.textList(&v.MkfsOptions),
		"options":      d.textList(&v.Options),
		"owner":        d.owner(&v.Owner),
		"mode":         d.mode(func(mode uint32) { v.Mode = &mode }),
	})
	return own
}

func (d *decoder) instanceStore(key string, node *yaml.Node) error {
	s := &InstanceStore{volumes.Spec{Name: "instance_store", Filesystem: "xfs"}, true}
	d.config.InstanceStore = s
	return d.section(d.withFilesystemKeys(&s.Spec, keys{"required": d.boolean(&s.Required)}))(key, node)
}

func (d *decoder) backup(key string, node *yaml.Node) error {
	b := &d.config.Backup
	b.Enabled = true
	return d.section(keys{
		"every":   d.duration(&b.Every),
		"keep":    d.number(&b.Keep, maxCount),
		"before":  d.command(&b.Before),
		"after":   d.command(&b.After),
		"timeout": d.duration(&b.Timeout),
	})(key, node)
}

func (d *decoder) file(key string, node *yaml.Node) error {
	f, contents, modeGiven := File{Mode: 0o644}, 0, false
	content := func(read reader) reader {
		return func(key string, node *yaml.Node) error {
			contents++
			return read(key, node)
		}
	}
	err := d.section(keys{
		"path":    d.text(&f.Path),
		"content": content(d.text(&f.Content)),
		"content_base64": content(d.scalar(func(s string) error {
			decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s), ""))
			f.Content, f.literal = string(decoded), true
			return err
		})),
		"source": content(d.scalar(func(s string) error {
			if f.Source = s; s == "" {
				return errors.New("it is empty; give s3://BUCKET/KEY")
			}
			return nil
		})),
		"owner": d.owner(&f.Owner),
		"mode":  d.mode(func(mode uint32) { f.Mode, modeGiven = mode, true }),
	})(key, node)
	if err == nil && contents != 1 {
		err = d.config.errorAt(key, "give exactly one of content, content_base64 and source")
	}
	if f.Secret() && !modeGiven {
		f.Mode = 0o600
	}
	d.config.Files = append(d.config.Files, f)
	return err
}

// setting reads a scalar for which "" means the default, as templates often render it.
func (d *decoder) setting(parse func(string) error) reader {
	return d.scalar(func(s string) error {
		if s == "" {
			return nil
		}
		return parse(s)
	})
}

func (d *decoder) text(into *string) reader {
	return d.setting(func(s string) error {
		*into = s
		return nil
	})
}

func (d *decoder) choice(set func(string), allowed ...string) reader {
	return d.setting(func(s string) error {
		if !slices.Contains(allowed, s) {
			return fmt.Errorf("%q is not supported; use %s", s, strings.Join(allowed, " or "))
		}
		set(s)
		return nil
	})
}

func (d *decoder) boolean(into *bool) reader {
	return d.setting(func(s string) error {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			*into = true
		case "false", "no", "off":
			*into = false
		default:
			return fmt.Errorf("%q is neither true nor false", s)
		}
		return nil
	})
}

func (d *decoder) duration(into *time.Duration) reader {
	return d.setting(func(s string) (err error) {
		if *into, err = time.ParseDuration(s); err != nil || *into <= 0 {
			return fmt.Errorf("%q is not a length of time; give a positive number and a unit, such as 90s or 30m", s)
		}
		return nil
	})
}

// command reads bash text. A template that reads it from a file may pass on that file's BOM and CRLF.
func (d *decoder) command(into *string) reader {
	return d.setting(func(s string) error {
		if strings.Contains(s, "\x00") {
			return errors.New("a command cannot hold a NUL")
		}
		if s = strings.TrimPrefix(s, "\uFEFF"); strings.TrimSpace(s) != "" {
			*into = strings.ReplaceAll(s, "\r\n", "\n")
		}
		return nil
	})
}

func (d *decoder) number(into *int, most int) reader {
	return d.setting(func(s string) (err error) {
		if *into, err = strconv.Atoi(s); err != nil || *into < 1 || *into > most {
			return fmt.Errorf("%q is not a whole number from 1 to %d", s, most)
		}
		return nil
	})
}

func (d *decoder) mode(set func(uint32)) reader {
	return d.setting(func(s string) error {
		mode, err := strconv.ParseUint(strings.TrimPrefix(s, "0o"), 8, 12)
		if err != nil {
			return fmt.Errorf("%q is not an octal mode such as \"0750\"", s)
		}
		set(uint32(mode))
		return nil
	})
}

var ownerPattern = regexp.MustCompile(`^([^\s:/{-][^\s:/{]*)?(?::([^\s:/{-][^\s:/{]*))?$`)

func (d *decoder) owner(into *volumes.Owner) reader {
	return d.setting(func(s string) error {
		parts := ownerPattern.FindStringSubmatch(s)
		if parts == nil {
			return fmt.Errorf("%q is not USER or USER:GROUP, in names or numbers", s)
		}
		*into = volumes.Owner{User: parts[1], Group: parts[2]}
		return nil
	})
}
