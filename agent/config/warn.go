package config

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// Warnings lists what is allowed but probably a mistake, each with its line and key.
func (c *Config) Warnings() []string { return slices.Clone(c.warnings) }

// findMistakes runs on the file as written.
func (r *report) findMistakes() {
	c := r.config
	c.rewrite(func(key, text string, _ bool) string {
		r.warnOfMistypedPlaceholders(key, text)
		return text
	})
	commands := c.commands()
	for _, key := range slices.Sorted(maps.Keys(commands)) {
		r.warnOfUnexpanded(key, commands[key], `use a variable, such as "$NODE_ID"`)
	}
	r.warnOfUnexpanded("node_id", c.NodeID, "to read it from a tag, use node_id_tag")
	r.warnOfUnexpanded("node_id_tag", c.NodeIDTag, "give the tag's key alone")
	r.warnOfUnexpanded("health.metrics_file", c.Health.MetricsFile, "write the path in full")
	for i, v := range c.Volumes {
		key := fmt.Sprintf("volumes[%d].", i)
		r.warnOfOptions(v, key)
		if v.Name != path.Base(v.Mount) {
			r.warnOfUnexpanded(key+"name", v.Name, "give a name that is the same on every node")
		}
	}
	if c.InstanceStore != nil {
		r.warnOfOptions(c.InstanceStore.Spec, "instance_store.")
	}
	for i, f := range c.Files {
		if name, ok := strings.CutPrefix(f.Source, parameterScheme); ok && strings.Index(name, "/") > 0 && !strings.HasPrefix(name, "arn:") {
			r.warn(fmt.Sprintf("files[%d].source", i), problem.New("a parameter's name that has a / also starts with one").WithRemedy("write ssm:///, with three slashes"))
		}
	}
	if file := c.Health.MetricsFile; file != "" && path.Ext(file) != ".prom" {
		r.warn("health.metrics_file", errors.New("node_exporter reads only files whose names end in .prom"))
	}
	r.warnOfBackupMistakes()
}

func (r *report) warnOfUnexpanded(key, text, remedy string) {
	if names := Placeholders(text); len(names) > 0 {
		r.warn(key, problem.New("{%s} stays as typed, since no placeholder expands here", names[0]).WithRemedy("%s", remedy))
	}
}

// warnOfOptions allows for "-i size=512" as one item, which is split when mkfs is run.
func (r *report) warnOfOptions(v volumes.Spec, key string) {
	r.warnOfUnexpanded(key+"mkfs_options", strings.Join(v.MkfsOptions, " "), "give options that are the same on every node")
	r.warnOfUnexpanded(key+"options", strings.Join(v.Options, " "), "give options that are the same on every node")
	afterFlag := false
	for i, item := range v.MkfsOptions {
		key, words := fmt.Sprintf("%smkfs_options[%d]", key, i), strings.Fields(item)
		isFlag := strings.HasPrefix(item, "-")
		switch {
		case !isFlag && !afterFlag:
			r.warn(key, problem.New("%q follows no flag, so mkfs will refuse it", item).WithRemedy("start a flag with -, and quote a value that holds a comma"))
		case isFlag && slices.ContainsFunc(words[1:], uuidOption.MatchString):
			r.warn(key, errUUID)
		case isFlag && len(words) > 1 && len(words[0]) != len("-i") && !strings.HasPrefix(item, "-L"):
			r.warn(key, problem.New("mkfs gets %q as one argument", item).WithRemedy("give each word as an item of its own"))
		case isFlag && strings.ContainsAny(item, `"'`):
			r.warn(key, problem.New("mkfs gets the quotes in %s as typed", item).WithRemedy("give the flag and its value as two items"))
		}
		afterFlag = isFlag && strings.HasPrefix(words[len(words)-1], "-")
	}
	for i, option := range v.Options {
		if strings.HasPrefix(option, "-") || strings.ContainsAny(option, " \t") && !strings.Contains(option, `"`) {
			r.warn(fmt.Sprintf("%soptions[%d]", key, i), problem.New("%q is not one mount option", option).WithRemedy("give each as an item of its own, without -o"))
		}
	}
}

// maxTypo allows for the longest key of a tag.
const maxTypo = 160

var (
	bracedWord = regexp.MustCompile(`\$?\{+[\w .:=/@+-]+\}+`)
	tagLike    = regexp.MustCompile(`(?i)^tags? *[:.=/] *(.*)$`)
	separators = strings.NewReplacer("_", "", "-", "", ".", "", ":", "", " ", "")
)

func (r *report) warnOfMistypedPlaceholders(key, text string) {
	// Other programs read these, and have their own uses for braces.
	foreign := strings.HasPrefix(key, "hooks.env.") || strings.HasPrefix(key, "files[") && strings.HasSuffix(key, ".content")
	warned := map[string]bool{}
	for _, typed := range bracedWord.FindAllString(text, -1) {
		// Closing braces beyond the opening ones belong to the text around it.
		typed = typed[:min(len(typed), strings.Index(typed, "}")+strings.Count(typed, "{"))]
		meant := meantPlaceholder(strings.Trim(typed, "${} "))
		switch {
		case typed == meant || len(typed) > maxTypo || warned[typed] || foreign && (meant == "" || typed[0] == '$'):
		case meant == "":
			r.warn(key, problem.New("%s is not a placeholder, and stays as typed", typed).WithRemedy("the placeholders are {node_id}, {node_ip} and {tag:KEY}"))
		default:
			r.warn(key, problem.New("%s looks like a mistyped placeholder", typed).WithRemedy("write %s", meant))
		}
		warned[typed] = true
	}
}

// meantPlaceholder returns "" for a word that is like none.
func meantPlaceholder(word string) string {
	if tag := tagLike.FindStringSubmatch(word); tag != nil && tag[1] != "" {
		return "{tag:" + tag[1] + "}"
	}
	letters := separators.Replace(strings.ToLower(word))
	switch {
	case strings.Contains(letters, "p") && isOneEditFrom(letters, "nodeip"):
		return "{node_ip}"
	case isOneEditFrom(letters, "nodeid"):
		return "{node_id}"
	}
	return ""
}

// isOneEditFrom allows one letter that is added, missing or wrong, or two that have changed places.
func isOneEditFrom(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && b == a[1:]+a[:1]
}

func (r *report) warnOfBackupMistakes() {
	b := r.config.Backup
	scheduled := map[string]bool{"at": b.HasAt, "keep": b.Keep > 0, "keep_daily": b.KeepDaily > 0, "keep_weekly": b.KeepWeekly > 0, "keep_monthly": b.KeepMonthly > 0, "copy": b.Copy.Region != ""}
	for _, name := range slices.Sorted(maps.Keys(scheduled)) {
		if scheduled[name] && b.Every == 0 {
			r.warn("backup."+name, errors.New("it applies only to scheduled sets, and without backup.every there are none"))
		}
	}
	if b.HasAt && b.Before != "" {
		r.warn("backup.at", problem.New("backup.before runs on every node at the same time").
			WithRemedy("if it stops or blocks the service, remove `at`, so that the cluster is not down at every backup"))
	}
}
