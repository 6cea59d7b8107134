package backupset

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Keep is how many complete sets stay: the newest, and the newest of so many UTC days, ISO weeks and months.
// With the zero value, nothing is ever deleted.
type Keep struct{ Newest, Daily, Weekly, Monthly int }

// Retention decides which of one group's sets are deleted.
type Retention struct {
	Keep
	// SourceRegion is empty for the scheduled sets, and otherwise picks the copies that were made from that region.
	SourceRegion string
	// Now is by EC2's clock.
	Now time.Time
	// Volumes lists the ids of the volumes that the node has now.
	Volumes []string
	// Late lists the sets that EC2 may have taken after `after` ran.
	Late []string
	// Busy says, by a set's id, what is reading it.
	Busy map[string]string
}

// A Verdict says whether a set is deleted, and why or why not.
type Verdict struct {
	Set
	Delete bool
	Reason string
}

// Judge is pure. It takes sets as Assemble orders them, and returns a verdict for each.
func (r Retention) Judge(sets []Set) []Verdict {
	newer := newerSets{Retention: r, good: newQuotas(r.Keep), unhealthy: newQuotas(r.Keep), inGood: map[string]bool{}, inAny: map[string]bool{}}
	verdicts := make([]Verdict, len(sets))
	for i, set := range sets {
		keep, reason := newer.judge(set)
		if reader := r.Busy[set.ID]; !keep && reader != "" {
			keep, reason = true, reader
		}
		verdicts[i] = Verdict{set, !keep, reason}
	}
	return verdicts
}

// newerSets is what the complete sets that have been judged so far amount to.
type newerSets struct {
	Retention
	good, unhealthy quotas
	// inGood and inAny hold the volumes that are in a good set, and in any.
	inGood, inAny map[string]bool
	coverNode     bool
}

func (n *newerSets) judge(set Set) (keep bool, reason string) {
	state, kind := set.State(), Scheduled
	if n.SourceRegion != "" {
		kind = Copy
	}
	switch {
	case set.Kind != kind:
		return true, "its kind is " + set.Kind
	case set.SourceRegion != n.SourceRegion:
		return true, "a node in " + set.SourceRegion + " made it"
	case n.Keep == Keep{}:
		return true, "the config sets no limit"
	case state == Failed:
		return false, "it has failed"
	case state != Complete && state != Partial:
		return true, "it is " + string(state)
	case set.Time.After(n.Now.Add(time.Minute)):
		return true, "its time is in the future"
	}
	// Only a good set uses up the good sets' quotas. Any other stays no longer than a good one would.
	reasons, why := n.good.wanting(set.Time), "newer sets fill every limit"
	switch {
	case slices.Contains(n.Late, set.ID):
		reasons, why = lastOf(set, n.inGood, "set"), "EC2 may have taken it after backup.after ran"
	case state == Partial:
		reasons = append(reasons, lastOf(set, n.inAny, "set")...)
	case set.Unhealthy:
		apart := n.unhealthy.wanting(set.Time)
		reasons = append(slices.DeleteFunc(reasons, func(r string) bool { return !slices.Contains(apart, r) }), lastOf(set, n.inAny, "set")...)
		n.unhealthy.count(set.Time)
		markMembers(set, n.inAny)
	default:
		reasons = append(reasons, lastOf(set, n.inGood, "good set")...)
		if covers := set.Covers(n.Volumes); covers && !n.coverNode {
			reasons, n.coverNode = append(reasons, "the newest good set of the whole node"), true
		}
		n.good.count(set.Time)
		markMembers(set, n.inGood)
		markMembers(set, n.inAny)
	}
	if len(reasons) == 0 {
		return false, why
	}
	return true, strings.Join(reasons, ", ")
}

// lastOf keeps a volume's last set: a node that came back blank must not age out its last good backup.
func lastOf(set Set, inNewer map[string]bool, what string) []string {
	if i := slices.IndexFunc(set.Members, func(m Member) bool { return !inNewer[m.Volume] }); i >= 0 {
		return []string{fmt.Sprintf("the last %s of %s", what, set.Members[i].Volume)}
	}
	return nil
}

func markMembers(set Set, volumes map[string]bool) {
	for _, member := range set.Members {
		volumes[member.Volume] = true
	}
}

// A quota keeps the newest set of each of the next `left` periods that have one.
type quota struct {
	key  string
	left int
	// period names the period of a time. Without it, every set has its own.
	period func(time.Time) int
	last   int
}

type quotas []quota

func newQuotas(keep Keep) quotas {
	return quotas{
		{key: "keep", left: keep.Newest},
		{key: "keep_daily", left: keep.Daily, period: func(t time.Time) int { return t.Year()*1000 + t.YearDay() }},
		{key: "keep_weekly", left: keep.Weekly, period: func(t time.Time) int { year, week := t.ISOWeek(); return year*100 + week }},
		{key: "keep_monthly", left: keep.Monthly, period: func(t time.Time) int { return t.Year()*100 + int(t.Month()) }},
	}
}

func (q quota) wants(t time.Time) bool {
	return q.left > 0 && (q.period == nil || q.period(t.UTC()) != q.last)
}

// wanting names the config keys that would keep a set of this time.
func (all quotas) wanting(t time.Time) (keys []string) {
	for _, q := range all {
		if q.wants(t) {
			keys = append(keys, q.key)
		}
	}
	return keys
}

func (all quotas) count(t time.Time) {
	for i, q := range all {
		if q.wants(t) {
			if all[i].left--; q.period != nil {
				all[i].last = q.period(t.UTC())
			}
		}
	}
}
