package decide

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
)

// periodSpread is the furthest apart that a cluster's sets are, and still of one period.
const periodSpread = 15 * time.Minute

// A choice is the value of --set: ids, a time, or with neither the latest.
type choice struct {
	ids    []string
	before time.Time
}

func parseChoice(text string) (choice, error) {
	if text == "latest" {
		return choice{}, nil
	}
	if strings.HasPrefix(text, "set-") {
		return choice{ids: strings.Split(text, ",")}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if moment, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return choice{before: moment}, nil
		}
	}
	return choice{}, problem.Invalid("--set %q names no set", text).WithRemedy("give a set's id, latest, or a time such as 2026-12-25T03:00:00Z")
}

func (c choice) latest() bool { return c.ids == nil && c.before.IsZero() }

// request is one spelling for each choice, so that a second run can tell that it asks for the same.
func (c choice) request(set backupset.Set) string {
	switch {
	case c.ids != nil:
		return set.ID
	case c.before.IsZero():
		return "latest"
	}
	return c.before.UTC().Format(time.RFC3339Nano)
}

func (c choice) fits(set backupset.Set) bool {
	return (c.ids == nil || slices.Contains(c.ids, set.ID)) && (c.before.IsZero() || !set.Time.After(c.before))
}

// checkOneKind takes the sets of all the groups, since a node whose copies failed has only its blank disks to offer.
func (c choice) checkOneKind(sets []backupset.Set) error {
	isCopy := func(set backupset.Set) bool { return set.SourceRegion != "" }
	if c.ids == nil && slices.ContainsFunc(sets, isCopy) && slices.ContainsFunc(sets, func(set backupset.Set) bool { return !isCopy(set) }) {
		return problem.Invalid("there are both copies from another region and sets made here, which may be of blank disks").
			WithRemedy("name the set by its id, or for several groups with ids and commas; leave out --set to list them")
	}
	return nil
}

// candidates returns the complete sets that fit, the newest first. There is at least one.
func (c choice) candidates(sets []backupset.Set) ([]backupset.Set, error) {
	fitting := slices.DeleteFunc(slices.Clone(sets), func(set backupset.Set) bool { return !c.fits(set) })
	if len(fitting) == 0 {
		asked := c.request(backupset.Set{Label: backupset.Label{ID: strings.Join(c.ids, ",")}})
		return nil, problem.Invalid("no backup set matches --set %s", asked).WithRemedy("leave out --set to list the sets")
	}
	newest := fitting[0]
	if fitting = slices.DeleteFunc(fitting, func(set backupset.Set) bool { return set.State() != backupset.Complete }); len(fitting) == 0 {
		return nil, incomplete(newest)
	}
	return fitting, nil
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

// onePeriod takes one candidate of each node: the newest that are of one period, or if there are none the newest of each.
func onePeriod(candidates [][]backupset.Set) []backupset.Set {
	// No period that all have is newer than the newest set of the node that is furthest behind.
	behind := slices.MinFunc(candidates, func(a, b []backupset.Set) int { return a[0].Time.Compare(b[0].Time) })
	around := func(anchor backupset.Set) (picked []backupset.Set) {
		for _, sets := range candidates {
			picked = append(picked, slices.MinFunc(sets, func(a, b backupset.Set) int {
				return cmp.Compare(a.Time.Sub(anchor.Time).Abs(), b.Time.Sub(anchor.Time).Abs())
			}))
		}
		return picked
	}
	for _, anchor := range behind {
		picked := around(anchor)
		// On a short schedule, the nearest set of a node that missed a period is of the next. The others have far closer ones for it.
		strays := func(set backupset.Set) bool { return spread(picked) > 4*spread(around(set))+time.Second }
		if spread(picked) <= periodSpread && !slices.ContainsFunc(picked, strays) {
			return picked
		}
	}
	picked := make([]backupset.Set, len(candidates))
	for i, sets := range candidates {
		picked[i] = sets[0]
	}
	return picked
}

func spread(sets []backupset.Set) time.Duration {
	return slices.MinFunc(sets, backupset.NewestFirst).Time.Sub(slices.MaxFunc(sets, backupset.NewestFirst).Time)
}

// resumable is false for a restore that has finished, or was undone. It is false too once a volume is lost after
// the node could select them: it may have written to the others, and a new one beside them would be of another instant.
func resumable(own []backupset.Volume, set backupset.Set) bool {
	unfinished := slices.ContainsFunc(own, func(v backupset.Volume) bool { return v.Has(backupset.TagRestoring) })
	return unfinished && !slices.ContainsFunc(own, isRetired) && (!released(own) || len(own) >= len(set.Members))
}

func released(own []backupset.Volume) bool {
	return slices.ContainsFunc(own, func(v backupset.Volume) bool { return !isPending(v) })
}

// freshRun returns the first id, of a fixed sequence, that no restore has. A run that follows a kill thus sends
// the same client tokens, and gets the same volumes even if EC2 does not list them yet.
func freshRun(group string, set backupset.Set, zone string, volumes []backupset.Volume) string {
	for n := 0; ; n++ {
		run := group + "/" + digest(set.ID, zone, n)[:12]
		if !slices.ContainsFunc(volumes, func(v backupset.Volume) bool {
			return v.Tags[backupset.TagRestore] == run || v.Tags[backupset.TagRetired] == run
		}) {
			return run
		}
	}
}
