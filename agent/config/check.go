package config

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"nodeagent/volumes"
)

const (
	parameterScheme = "ssm://"
	secretScheme    = "secretsmanager://"
)

var (
	devicePattern   = regexp.MustCompile(`^/dev/(sd[a-z]|xvd[a-z]{1,2})$`)
	volumeIDPattern = regexp.MustCompile(`^vol-([0-9a-f]{8}|[0-9a-f]{17})$`)
	sha256Pattern   = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	notInVariables  = regexp.MustCompile(`[^A-Z0-9]`)
	s3Pattern       = regexp.MustCompile(`(?s)^s3://([^/]+)/(.+)$`)
	secretPattern   = regexp.MustCompile(`^(` + parameterScheme + `|` + secretScheme + `).*[^/]`)
	// These would change the UUID by which an interrupted mkfs is recognised.
	uuidOption = regexp.MustCompile(`^-U|(^|,|^-m)uuid=`)
)

// VariableName spells a volume's name or a tag's key as part of a hook variable.
func VariableName(name string) string {
	return notInVariables.ReplaceAllString(strings.ToUpper(name), "_")
}

// S3Location splits s3://bucket/key.
func S3Location(location string) (bucket, key string, ok bool) {
	parts := s3Pattern.FindStringSubmatch(location)
	if parts == nil {
		return "", "", false
	}
	return parts[1], parts[2], true
}

// check looks at values, and between them. It runs on the file as written, and again once expanded.
func (c *Config) check() error {
	return cmp.Or(c.checkVolumes(), c.checkFiles(), c.checkHooks(), c.checkHealth(), c.checkDNS())
}

// firstUse remembers which key had a value first.
type firstUse map[string]string

func (c *Config) unique(used firstUse, value, key, remedy string) error {
	if first, taken := used[value]; taken && value != "" {
		return c.errorAt(key, "clashes with %s: %s", first, remedy)
	}
	used[value] = key
	return nil
}

func (c *Config) checkVolumes() error {
	slots, ids, tags, mounts, names := firstUse{}, firstUse{}, firstUse{}, firstUse{}, firstUse{}
	for i := range c.Volumes {
		v, key := &c.Volumes[i], fmt.Sprintf("volumes[%d].", i)
		if err := c.checkVolume(v, key); err != nil {
			return err
		}
		selector := ""
		if len(v.Tags) > 0 {
			selector = fmt.Sprintf("%q", v.Tags)
		}
		err := cmp.Or(
			c.unique(slots, v.Slot(), key+"device", v.Device+" is the same slot, as /dev/sdX and /dev/xvdX are one; choose another letter"),
			c.unique(ids, v.ID, key+"id", "list "+v.ID+" once"),
			c.unique(tags, selector, key+"tags", "give each volume tags of its own"),
			c.unique(mounts, v.Mount, key+"mount", "only one volume can be mounted on "+v.Mount),
			c.unique(names, VariableName(v.Name), key+"name", "both come to the name "+VariableName(v.Name)+"; give one a `name` of its own"))
		if err != nil {
			return err
		}
	}
	if c.InstanceStore == nil {
		return nil
	}
	s := &c.InstanceStore.Spec
	if s.Mount == "" {
		return c.errorAt("instance_store.mount", "is required")
	}
	return cmp.Or(c.checkFilesystem(s, "instance_store."), c.unique(mounts, s.Mount, "instance_store.mount", "only one filesystem can be mounted on "+s.Mount))
}

func (c *Config) checkVolume(v *volumes.Spec, key string) error {
	switch {
	case v.Device == "":
		return c.errorAt(key+"device", "is required; give the attachment name, such as /dev/sdf")
	case !devicePattern.MatchString(v.Device):
		return c.errorAt(key+"device", "%q is not an attachment name; use one such as /dev/sdf or /dev/xvdf, on NVMe instances too", v.Device)
	case v.ID != "" && !volumeIDPattern.MatchString(v.ID):
		return c.errorAt(key+"id", "%q is not a volume id such as vol-0123456789abcdef0", v.ID)
	case v.ID != "" && len(v.Tags) > 0:
		return c.errorAt(key+"tags", "give id or tags, not both")
	}
	if err := c.checkFilesystem(v, key); err != nil {
		return err
	}
	if v.Name == "" {
		v.Name = path.Base(cmp.Or(v.Mount, v.Device))
	}
	return nil
}

func (c *Config) checkFilesystem(v *volumes.Spec, key string) error {
	if slices.ContainsFunc(v.MkfsOptions, uuidOption.MatchString) {
		return c.errorAt(key+"mkfs_options", "nodeagent chooses the UUID, to recognise an interrupted mkfs; leave that option out")
	}
	if v.Mount != "" {
		if err := c.checkPath(&v.Mount, key+"mount"); err != nil {
			return err
		}
		if err := volumes.CheckMountPoint(v.Mount); err != nil {
			return c.errorAt(key+"mount", "%v", err)
		}
	}
	return nil
}

func (c *Config) checkPath(value *string, key string) error {
	if !path.IsAbs(*value) || slices.Contains(strings.Split(*value, "/"), "..") || strings.Contains(*value, "\x00") {
		return c.errorAt(key, "%q is not usable; give a path that starts with / and has no .. in it", *value)
	}
	*value = path.Clean(*value)
	return nil
}

func (c *Config) checkFiles() error {
	paths := firstUse{}
	for i := range c.Files {
		f, key := &c.Files[i], fmt.Sprintf("files[%d].", i)
		if f.Path == "" {
			return c.errorAt(key+"path", "is required")
		}
		if f.Source != "" && !s3Pattern.MatchString(f.Source) && !secretPattern.MatchString(f.Source) {
			return c.errorAt(key+"source", "%q is not s3://BUCKET/KEY, ssm://NAME or secretsmanager://NAME", f.Source)
		}
		if err := c.checkPath(&f.Path, key+"path"); err != nil {
			return err
		}
		if err := c.unique(paths, f.Path, key+"path", "list "+f.Path+" once"); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkHooks() error {
	h := c.Hooks
	if _, _, inS3 := S3Location(h.Script); !inS3 && strings.Contains(h.Script, "://") {
		return c.errorAt("hooks.script", "%q is neither a path nor s3://BUCKET/KEY", h.Script)
	}
	if h.SHA256 != "" && !sha256Pattern.MatchString(h.SHA256) {
		return c.errorAt("hooks.sha256", "is not the 64 hex digits that sha256sum prints")
	}
	for _, name := range slices.Sorted(maps.Keys(h.Env)) {
		if !variablePattern.MatchString(name) || strings.Contains(h.Env[name], "\x00") {
			return c.errorAt("hooks.env."+name, "a variable's name takes letters, digits and _, and its value no NUL")
		}
	}
	return nil
}

func (c *Config) checkHealth() error {
	if c.Health.MetricsFile == "" {
		return nil
	}
	return c.checkPath(&c.Health.MetricsFile, "health.metrics_file")
}
