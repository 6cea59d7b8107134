package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

const (
	parameterScheme = "ssm://"
	secretScheme    = "secretsmanager://"
	// maxVariable is the most that Linux passes to a program as one NAME=value.
	maxVariable = 128<<10 - 1
)

var (
	devicePattern   = regexp.MustCompile(`^/dev/(sd[a-z]|xvd[a-z]{1,2})$`)
	volumeIDPattern = regexp.MustCompile(`^vol-([0-9a-f]{8}|[0-9a-f]{17})$`)
	sha256Pattern   = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	notInVariables  = regexp.MustCompile(`[^A-Z0-9]`)
	s3Pattern       = regexp.MustCompile(`(?s)^s3://([^/]+)/(.+)$`)
	secretPattern   = regexp.MustCompile(`^(` + parameterScheme + `[\w./:-]*[\w.-]|` + secretScheme + `[\w./:+=@!-]+)$`)
	// These would change the UUID by which an interrupted mkfs is recognised.
	uuidOption = regexp.MustCompile(`^-U|(^|,|^-m)uuid=`)

	errRequired    = errors.New("is required")
	errNeedsSource = problem.New("it applies only to a file that has a source").WithRemedy("remove it, or give `source` in place of the content")
	errUUID        = problem.New("nodeagent chooses the UUID, to recognise an interrupted mkfs").WithRemedy("leave that option out")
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

// check looks at values, and between them, and cleans paths. It runs on the file as written, and again once expanded.
func (r *report) check() {
	r.checkVolumes()
	r.checkFiles()
	r.checkHooks()
	r.checkDNS()
	if r.config.Health.MetricsFile != "" {
		r.checkPath(&r.config.Health.MetricsFile, "health.metrics_file")
	}
}

// firstUse remembers which key had a value first.
type firstUse map[string]string

func (r *report) unique(used firstUse, value, key, remedy string) (isFirst bool) {
	if first, taken := used[value]; taken && value != "" {
		r.fail(key, problem.New("clashes with %s", first).WithRemedy("%s", remedy))
		return false
	}
	used[value] = key
	return true
}

func (r *report) checkVolumes() {
	slots, ids, tags, mounts, names := firstUse{}, firstUse{}, firstUse{}, firstUse{}, firstUse{}
	store := r.config.InstanceStore
	if store != nil {
		if store.Mount == "" {
			r.fail("instance_store.mount", errRequired)
		}
		r.checkFilesystem(&store.Spec, "instance_store.")
		mounts[store.Mount], names[VariableName(store.Name)] = "instance_store.mount", "instance_store"
	}
	for i := range r.config.Volumes {
		v, key := &r.config.Volumes[i], fmt.Sprintf("volumes[%d].", i)
		r.checkSelection(v, key)
		r.checkFilesystem(v, key)
		if store != nil && store.Mount != "" && strings.HasPrefix(v.Mount, store.Mount+"/") {
			r.fail(key+"mount", problem.New("it is below instance_store.mount, which would cover it after a reboot").WithRemedy("mount it elsewhere"))
		}
		if len(v.Tags) > 0 {
			r.unique(tags, fmt.Sprintf("%q", v.Tags), key+"tags", "give each volume tags of its own")
		}
		r.unique(ids, v.ID, key+"id", "list "+v.ID+" once")
		ownSlot := r.unique(slots, v.Slot(), key+"device", v.Device+" is the same slot, as /dev/sdX and /dev/xvdX are one, so choose another letter")
		ownMount := r.unique(mounts, v.Mount, key+"mount", "only one volume can be mounted on "+v.Mount)
		if v.Name == "" && ownSlot && ownMount && v.Device != "" {
			v.Name = path.Base(cmp.Or(v.Mount, v.Device))
		}
		r.unique(names, VariableName(v.Name), key+"name", "both come to the name "+VariableName(v.Name)+", so give one a `name` of its own")
	}
}

func (r *report) checkSelection(v *volumes.Spec, key string) {
	const lastDevice = "/dev/xvddx"
	switch {
	case v.Device == "":
		r.fail(key+"device", problem.New("is required").WithRemedy("give the attachment name, such as /dev/sdf"))
	case !devicePattern.MatchString(v.Device):
		r.fail(key+"device", problem.New("%q is not an attachment name", v.Device).WithRemedy("use one such as /dev/sdf or /dev/xvdf, on NVMe instances too"))
	case len(v.Device) == len(lastDevice) && v.Device > lastDevice:
		r.fail(key+"device", problem.New("EC2 has no attachment name %s", v.Device).WithRemedy("use one up to %s", lastDevice))
	}
	if v.ID != "" && !volumeIDPattern.MatchString(v.ID) {
		r.fail(key+"id", fmt.Errorf("%q is not a volume id such as vol-0123456789abcdef0", v.ID))
	}
	if v.ID != "" && len(v.Tags) > 0 {
		r.fail(key+"tags", errors.New("give id or tags, not both"))
	}
}

func (r *report) checkFilesystem(v *volumes.Spec, key string) {
	if slices.ContainsFunc(v.MkfsOptions, uuidOption.MatchString) {
		r.fail(key+"mkfs_options", errUUID)
	}
	if v.Mount == "" {
		return
	}
	r.checkPath(&v.Mount, key+"mount")
	if err := volumes.CheckMountPoint(v.Mount); err != nil {
		r.fail(key+"mount", err)
	}
}

func (r *report) checkPath(value *string, key string) {
	if !path.IsAbs(*value) || slices.Contains(strings.Split(*value, "/"), "..") || strings.Contains(*value, "\x00") {
		r.fail(key, problem.New("%q is not usable", *value).WithRemedy("give a path that starts with / and has no .. in it"))
		return
	}
	*value = path.Clean(*value)
}

func (r *report) checkFiles() {
	paths := firstUse{}
	for i := range r.config.Files {
		f, key := &r.config.Files[i], fmt.Sprintf("files[%d].", i)
		if f.Source != "" && !s3Pattern.MatchString(f.Source) && !secretPattern.MatchString(withSampleValues(f.Source)) {
			r.fail(key+"source", errors.New("it is not s3://BUCKET/KEY, ssm://NAME or secretsmanager://NAME"))
		}
		if f.Source == "" && f.JSONKey != "" {
			r.fail(key+"json_key", errNeedsSource)
		}
		if f.Source == "" && f.Refresh > 0 {
			r.fail(key+"refresh", errNeedsSource)
		}
		if f.Path == "" {
			r.fail(key+"path", errRequired)
		}
		r.checkPath(&f.Path, key+"path")
		r.unique(paths, f.Path, key+"path", "list "+f.Path+" once")
	}
}

// withSampleValues lets text that is not yet expanded be checked.
func withSampleValues(text string) string {
	return Substitute(text, func(string) string { return "x" })
}

func (r *report) checkHooks() {
	h := r.config.Hooks
	if !s3Pattern.MatchString(h.Script) && strings.Contains(h.Script, "://") {
		r.fail("hooks.script", errors.New("it is neither a path nor s3://BUCKET/KEY"))
	}
	if h.SHA256 != "" && !sha256Pattern.MatchString(h.SHA256) {
		r.fail("hooks.sha256", errors.New("it is not the 64 hex digits that sha256sum prints"))
	}
	// With nothing to run, variables that cannot be passed do no harm.
	note := r.fail
	if h.Script == "" && len(r.config.commands()) == 0 {
		note = r.warn
	}
	const remedy = "deliver large values through `files`"
	total := 0
	for _, name := range slices.Sorted(maps.Keys(h.Env)) {
		size := len(name) + len("=") + len(h.Env[name])
		total += size
		switch {
		case !variablePattern.MatchString(name): // the decoder has said so
		case strings.Contains(h.Env[name], "\x00"):
			r.fail("hooks.env."+name, errors.New("a variable cannot hold a NUL"))
		case size > maxVariable:
			note("hooks.env."+name, problem.New("it is too long: Linux starts no program with a variable over 128 KiB").WithRemedy(remedy))
		}
	}
	if total > maxSize {
		r.warn("hooks.env", problem.New("the variables come to over 1 MiB, and at about 2 MiB Linux starts no program").WithRemedy(remedy))
	}
}

// commands gives the text of each command that is set, by its key.
func (c *Config) commands() map[string]string {
	all := map[string]string{"hooks.prepare": c.Hooks.Prepare, "health.check": c.Health.Check, "health.leader": c.Health.Leader, "backup.before": c.Backup.Before, "backup.after": c.Backup.After}
	for i, f := range c.Files {
		all[fmt.Sprintf("files[%d].on_change", i)] = f.OnChange
	}
	maps.DeleteFunc(all, func(_, text string) bool { return text == "" })
	return all
}

const (
	maxDNSName  = 253
	maxDNSLabel = 63
)

var (
	zonePattern  = regexp.MustCompile(`^[A-Z0-9]+$`)
	labelPattern = regexp.MustCompile(`^\w([\w-]*\w)?$`)
)

func (r *report) checkDNS() {
	d := &r.config.DNS
	if d.ZoneID == "" && d.Name == "" {
		return
	}
	d.ZoneID = strings.TrimPrefix(d.ZoneID, "/hostedzone/") // as the AWS CLI prints it
	if !zonePattern.MatchString(d.ZoneID) {
		r.fail("dns.zone_id", fmt.Errorf("%q is not the id of a hosted zone, such as Z0123456789", d.ZoneID))
	}
	if id := r.config.NodeID; id != "" && slices.Contains(Placeholders(d.Name), "node_id") {
		r.checkNodeIDIsLabel(id)
	}
	if !isDNSName(withSampleValues(d.Name)) {
		r.fail("dns.name", fmt.Errorf("%q is not a DNS name, such as db-{node_id}.example.internal", d.Name))
	}
	if d.TTL%time.Second != 0 || d.TTL > math.MaxInt32*time.Second {
		r.fail("dns.ttl", fmt.Errorf("%s is not a whole number of seconds that DNS allows", d.TTL))
	}
}

func (r *report) checkNodeIDIsLabel(id string) {
	if !isDNSLabel(id) {
		r.fail("dns.name", problem.New("{node_id} is %q, which is not one DNS label", id).WithRemedy("use only letters, digits and - in it"))
	}
}

func isDNSLabel(label string) bool {
	return len(label) <= maxDNSLabel && labelPattern.MatchString(label)
}

func isDNSName(name string) bool {
	name = strings.TrimSuffix(name, ".")
	for label := range strings.SplitSeq(name, ".") {
		if !isDNSLabel(label) {
			return false
		}
	}
	return len(name) <= maxDNSName
}
