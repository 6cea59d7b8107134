package restore

import (
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
)

// A choice is the value of --set: an id, a time, or with neither the latest.
type choice struct {
	id     string
	before time.Time
}

func parseChoice(text string, groups int) (choice, error) {
	if text == "latest" {
		return choice{}, nil
	}
	if strings.HasPrefix(text, "set-") {
		if groups > 1 {
			return choice{}, problem.Invalid("the set %s belongs to one group", text).WithRemedy("for several groups, give --set latest or a time")
		}
		return choice{id: text}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if moment, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return choice{before: moment}, nil
		}
	}
	return choice{}, problem.Invalid("--set %q names no set", text).WithRemedy("give a set's id, latest, or a time such as 2026-12-25T03:00:00Z")
}

// String is one spelling for each choice, so that a second run can tell that it asks for the same.
func (c choice) String() string {
	switch {
	case c.id != "":
		return c.id
	case c.before.IsZero():
		return "latest"
	}
	return c.before.UTC().Format(time.RFC3339Nano)
}

// pick returns the newest complete set that fits, and the incomplete ones that it passed over.
func (c choice) pick(sets []backupset.Set) (set backupset.Set, skipped []backupset.Set, err error) {
	for _, set := range sets {
		if c.id != "" && set.ID != c.id || !c.before.IsZero() && set.Time.After(c.before) {
			continue
		}
		if set.State() == backupset.Complete {
			return set, skipped, nil
		}
		skipped = append(skipped, set)
	}
	if len(skipped) == 0 {
		return set, nil, problem.Invalid("no backup set matches --set %s", c).WithRemedy("leave out --set to list the sets")
	}
	return set, nil, incomplete(skipped[0])
}

func incomplete(set backupset.Set) error {
	refusal := problem.Refused("the set %s is incomplete: its state is %s", set.ID, set.State())
	switch set.State() {
	case backupset.Pending:
		return refusal.WithRemedy("wait for it, or choose an earlier set")
	case backupset.Archived:
		return refusal.WithRemedy("bring its snapshots back with `aws ec2 restore-snapshot-tier`, or choose another set")
	case backupset.Unreadable:
		return problem.Refused("cannot read the set %s: %w", set.ID, set.TagError).WithRemedy("use the newest nodeagent, or choose another set")
	}
	return refusal.WithRemedy("choose another set")
}
