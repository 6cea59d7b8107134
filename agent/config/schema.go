package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/problem"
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
			"env":               d.textMap(&c.Hooks.Env, d.inspectVariable),
			"configure_timeout": d.duration(&c.Hooks.ConfigureTimeout),
			"health_timeout":    d.duration(&c.Hooks.HealthTimeout),
			"drain_timeout":     d.duration(&c.Hooks.DrainTimeout),
			"prepare":           d.command(&c.Hooks.Prepare),
			"prepare_timeout":   d.duration(&c.Hooks.PrepareTimeout),
		}),
		"health": d.section(keys{
			"check":        d.command(&c.Health.Check),
			"leader":       d.command(&c.Health.Leader),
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

func (d *decoder) volume(key string, node *yaml.Node) {
	if len(d.config.Volumes) == maxVolumes {
		d.fail("volumes", fmt.Errorf("there are more than %d, which is the most that EC2 attaches", maxVolumes))
		return
	}
	v := volumes.Spec{Filesystem: "xfs", Fstab: true}
	d.section(d.withFilesystemKeys(&v, keys{
		"name":   d.text(&v.Name),
		"device": d.text(&v.Device),
		"id":     d.text(&v.ID),
		"tags":   d.textMap(&v.Tags, d.inspectTag),
		"format": d.choice(func(s string) { v.NeverFormat = s == "never" }, "if-blank", "never"),
		"fstab":  d.boolean(&v.Fstab),
		"adopt":  d.boolean(&v.Adopt),
	}))(key, node)
	d.config.Volumes = append(d.config.Volumes, v)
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

func (d *decoder) instanceStore(key string, node *yaml.Node) {
	s := &InstanceStore{volumes.Spec{Name: "instance_store", Filesystem: "xfs"}, true}
	d.config.InstanceStore = s
	d.section(d.withFilesystemKeys(&s.Spec, keys{"required": d.boolean(&s.Required)}))(key, node)
}

func (d *decoder) file(key string, node *yaml.Node) {
	f, contents, modeGiven := File{Mode: 0o644}, 0, false
	content := func(parse func(string) error) reader {
		return func(key string, node *yaml.Node) {
			contents++
			d.scalar(parse)(key, node)
		}
	}
	d.section(keys{
		"path": d.text(&f.Path),
		"content": content(func(s string) error {
			f.Content = s
			return nil
		}),
		"content_base64": content(func(s string) error {
			decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s), ""))
			f.Content, f.literal = string(decoded), true
			return err
		}),
		"source": content(func(s string) error {
			if s == "" {
				return problem.New("it is empty").WithRemedy("give s3://BUCKET/KEY, ssm://NAME or secretsmanager://NAME")
			}
			f.Source = s
			return nil
		}),
		"json_key":  d.text(&f.JSONKey),
		"refresh":   d.duration(&f.Refresh),
		"on_change": d.command(&f.OnChange),
		"owner":     d.owner(&f.Owner),
		"mode":      d.mode(func(mode uint32) { f.Mode, modeGiven = mode, true }),
	})(key, node)
	if contents != 1 && followAlias(node).Kind == yaml.MappingNode {
		d.fail(key+".content", errors.New("give exactly one of content, content_base64 and source"))
	}
	if f.Secret() && !modeGiven {
		f.Mode = 0o600
	}
	d.config.Files = append(d.config.Files, f)
}

func (d *decoder) inspectVariable(name, key string, value *yaml.Node) {
	switch {
	case !variablePattern.MatchString(name):
		d.fail(key, problem.New("a variable's name takes only letters, digits and _").WithRemedy("write NAME: value, and quote a value that holds a comma"))
	case isNull(value) && value.Value == "":
		d.warn(key, problem.New("the variable has no value").WithRemedy(`quote a value that holds a comma or starts with # or &, or write ""`))
	}
}

func (d *decoder) inspectTag(name, key string, value *yaml.Node) {
	d.warnOfUnexpanded(key, name, "use placeholders in a tag's value only")
	if value.Kind == yaml.ScalarNode && value.Value == "" {
		d.warn(key, problem.New("it selects a tag whose value is empty").WithRemedy("check the template that wrote it"))
	}
}

var (
	regionPattern = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)
	kmsKeyPattern = regexp.MustCompile(`^(?:arn:[a-z-]+:kms:([a-z0-9-]+):\d{12}:(?:key|alias)/[\w/-]+|alias/[\w/-]+|mrk-[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)
)

func (d *decoder) backup(key string, node *yaml.Node) {
	b := &d.config.Backup
	b.Enabled = true
	d.section(keys{
		"every":        d.duration(&b.Every),
		"at":           d.timeOfDay(func(at time.Duration) { b.At, b.HasAt = at, true }),
		"keep":         d.number(&b.Keep, maxCount),
		"keep_daily":   d.number(&b.KeepDaily, maxCount),
		"keep_weekly":  d.number(&b.KeepWeekly, maxCount),
		"keep_monthly": d.number(&b.KeepMonthly, maxCount),
		"before":       d.command(&b.Before),
		"after":        d.command(&b.After),
		"timeout":      d.duration(&b.Timeout),
		"copy":         d.backupCopy,
	})(key, node)
}

func (d *decoder) backupCopy(key string, node *yaml.Node) {
	c := &d.config.Backup.Copy
	d.section(keys{"region": d.text(&c.Region), "kms_key": d.text(&c.KMSKey), "keep": d.number(&c.Keep, maxCount)})(key, node)
	if !regionPattern.MatchString(c.Region) {
		d.fail("backup.copy.region", problem.New("%.40q is not a region", c.Region).WithRemedy("name the region to copy to, such as us-west-2"))
	}
	switch key := kmsKeyPattern.FindStringSubmatch(c.KMSKey); {
	case c.KMSKey == "":
	case key == nil:
		d.fail("backup.copy.kms_key", problem.New("%.80q is not a KMS key", c.KMSKey).WithRemedy("give a key's id, its ARN, or an alias such as alias/backups"))
	case key[1] != "" && key[1] != c.Region:
		d.fail("backup.copy.kms_key", problem.New("the key is in %s", key[1]).WithRemedy("give a key in the region that backup.copy.region names"))
	}
}
