package config

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/problem"
)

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

// timeOfDay takes no bare number: some YAML tools read an unquoted 13:30 in base 60, and write it back as 810.
func (d *decoder) timeOfDay(set func(time.Duration)) reader {
	return d.setting(func(s string) error {
		for _, layout := range []string{"15:04", time.TimeOnly} {
			if t, err := time.Parse(layout, s); err == nil {
				set(t.Sub(t.Truncate(24 * time.Hour)))
				return nil
			}
		}
		return problem.New("%.40q is not a time of day", s).WithRemedy(`give hours and minutes in UTC, in quotes, from "00:00" to "23:59"`)
	})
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
