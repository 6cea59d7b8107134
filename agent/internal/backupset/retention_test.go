package backupset

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const day = 24 * time.Hour

// newSet is complete, scheduled and healthy.
func newSet(id string, at time.Time, volumes ...string) Set {
	set := Set{Label: Label{ID: id, Group: "db", Kind: Scheduled}, Time: at, Snapshots: map[string]Snapshot{}}
	for _, volume := range volumes {
		set.Members, set.Snapshots[volume] = append(set.Members, Member{Volume: volume}), Snapshot{ID: id + volume, State: "completed"}
	}
	return set
}

func mark(set *Set, rule *Retention, word string) {
	first := set.Members[0].Volume
	switch word {
	case "unhealthy":
		set.Unhealthy = true
	case Manual:
		set.Kind = Manual
	case "error", "pending":
		set.Snapshots[first] = Snapshot{State: word}
	case "archived":
		set.Snapshots[first] = Snapshot{State: "completed", Archived: true}
	case "partial":
		delete(set.Snapshots, first)
	case "late":
		rule.Late = append(rule.Late, set.ID)
	case "busy":
		rule.Busy = map[string]string{set.ID: "a restore reads it"}
	case "us-east-1", "eu-west-1":
		set.Kind, set.SourceRegion = Copy, word
	}
}

// Each line is "+" for a set that stays or "-", its time, its volumes as letters, marks, and after a colon part of the reason.
func TestRetentionRules(t *testing.T) {
	for name, c := range map[string]struct {
		rule Retention
		sets string
	}{
		"no limit": {Retention{}, `
			+ 2027-01-04T12 a error: no limit
			+ 2027-01-03T12 a
			+ 2027-01-02T12 a`},
		"only complete sets count": {Retention{Keep: Keep{Newest: 2}}, `
			+ 2031-01-01T00 ab: future
			+ 2027-01-09T12 ab pending
			- 2027-01-08T12 ab error: failed
			+ 2027-01-07T12 ab partial
			+ 2027-01-06T12 ab manual
			+ 2027-01-05T12 ab: keep
			+ 2027-01-04T12 ab: keep
			- 2027-01-03T12 ab: fill every limit
			- 2027-01-02T12 ab partial
			+ 2027-01-01T12 ab archived
			+ 2026-12-31T12 ab busy: restore
			+ 2026-12-30T12 ab us-east-1: copy`},
		"days that have a set": {Retention{Keep: Keep{Newest: 1, Daily: 3}}, `
			+ 2027-01-09T00 a: keep, keep_daily
			+ 2027-01-08T23 a: keep_daily
			- 2027-01-08T00 a
			+ 2026-01-08T12 a: keep_daily
			- 2026-01-07T12 a`},
		"ISO weeks and months at a new year": {Retention{Keep: Keep{Weekly: 3, Monthly: 3}}, `
			+ 2027-01-04T00 a: keep_weekly, keep_monthly
			+ 2027-01-03T23 a: keep_weekly
			+ 2026-12-31T12 a: keep_monthly
			- 2026-12-28T00 a
			+ 2026-12-27T23 a: keep_weekly
			- 2026-12-01T00 a
			+ 2026-11-30T23 a: keep_monthly
			- 2026-10-31T23 a`},
		"unhealthy sets are counted apart": {Retention{Keep: Keep{Newest: 2}}, `
			+ 2027-01-09T12 a unhealthy
			+ 2027-01-08T12 a unhealthy
			- 2027-01-07T12 a unhealthy
			+ 2027-01-06T12 a
			+ 2027-01-05T12 a
			- 2027-01-04T12 a`},
		"an unhealthy set takes no day from a good one, and ages out": {Retention{Keep: Keep{Daily: 2}}, `
			+ 2027-01-09T12 a
			+ 2027-01-08T12 a unhealthy
			+ 2027-01-08T06 a: keep_daily
			- 2027-01-07T12 a unhealthy`},
		"the last set of a volume": {Retention{Keep: Keep{Newest: 1}, Volumes: []string{"a", "b"}}, `
			+ 2027-01-09T12 a
			+ 2027-01-08T12 b: last good set of b
			+ 2027-01-07T12 ab: whole node
			+ 2027-01-06T12 ac unhealthy: last set of c
			+ 2027-01-05T12 ac: last good set of c
			- 2027-01-04T12 abc`},
		"a late set stays only until there is a better one": {Retention{Keep: Keep{Newest: 2}}, `
			+ 2027-01-09T12 a late
			+ 2027-01-08T12 a
			- 2027-01-07T12 a late: backup.after
			+ 2027-01-06T12 a`},
		"copies": {Retention{Keep: Keep{Newest: 1}, SourceRegion: "us-east-1"}, `
			+ 2027-01-09T12 a eu-west-1: eu-west-1
			+ 2027-01-08T12 a: scheduled
			+ 2027-01-07T12 a us-east-1
			- 2027-01-06T12 a us-east-1
			+ 2027-01-05T12 a`},
	} {
		lines := strings.Split(strings.TrimSpace(c.sets), "\n")
		var sets []Set
		for _, line := range lines {
			facts, _, _ := strings.Cut(line, ":")
			words := strings.Fields(facts)
			at, err := time.Parse("2006-01-02T15", words[1])
			if err != nil {
				t.Fatal(err)
			}
			set := newSet(words[1], at.In(time.FixedZone("", -5*3600)), strings.Split(words[2], "")...)
			for _, word := range words[3:] {
				mark(&set, &c.rule, word)
			}
			sets = append(sets, set)
		}
		c.rule.Now = time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)
		for i, verdict := range c.rule.Judge(sets) {
			line := strings.TrimSpace(lines[i])
			if _, reason, _ := strings.Cut(line, ": "); verdict.Delete != (line[0] == '-') || verdict.Reason == "" || !strings.Contains(verdict.Reason, reason) {
				t.Errorf("%s: %s: deleted is %t, because %q", name, line, verdict.Delete, verdict.Reason)
			}
		}
	}
}

// A history is a node's sets over the years, pruned after each one as watch does.
type history struct {
	random *rand.Rand
	rule   Retention
	now    time.Time
	sick   bool
	// listed is what EC2 has, and good is every good set that there has ever been. Both are newest first.
	listed, good []Set
	happened     map[string]int
}

func (h *history) chance(what string, oneIn int) bool {
	happens := h.random.IntN(oneIn) == 0
	if happens {
		h.happened[what]++
	}
	return happens
}

func (h *history) backUp(id string) {
	h.now = h.now.Add(time.Duration(1+h.random.IntN(48)) * time.Hour)
	switch {
	case h.chance("gap", 60):
		h.now = h.now.Add(time.Duration(h.random.IntN(100)) * day)
	case h.chance("new volume", 100):
		h.rule.Volumes = []string{h.rule.Volumes[1], "vol-" + id}
	case h.chance("change of health", 25):
		h.sick = !h.sick
	}
	set := newSet(id, h.now, h.rule.Volumes...)
	set.Unhealthy = h.sick
	for _, word := range []string{"error", "pending", "partial", "archived", "late", "busy", Manual} {
		if h.chance(word, 50) {
			mark(&set, &h.rule, word)
		}
	}
	h.listed = slices.Insert(h.listed, 0, set)
	if set.State() == Complete && set.Kind == Scheduled && !set.Unhealthy && !slices.Contains(h.rule.Late, id) {
		h.good = slices.Insert(h.good, 0, set)
	}
	if h.rule.Now = h.now; h.chance("wrong clock", 10) {
		h.rule.Now = h.now.Add(time.Duration(h.random.IntN(2000)-1000) * day)
	}
}

// needed works out from the whole past, and with none of the code under test, which good sets must be there.
func (h *history) needed() map[string]bool {
	needed, volumes := map[string]bool{}, map[string]bool{}
	for _, set := range h.good {
		for volume := range set.Snapshots {
			if !volumes[volume] {
				needed[set.ID], volumes[volume] = true, true
			}
		}
	}
	for _, limit := range []struct {
		count int
		start func(time.Time) time.Time
	}{
		{h.rule.Newest, func(t time.Time) time.Time { return t }},
		{h.rule.Daily, func(t time.Time) time.Time { return t.Truncate(day) }},
		{h.rule.Weekly, func(t time.Time) time.Time { return t.Truncate(7 * day) }}, // Go's zero time is a Monday
		{h.rule.Monthly, func(t time.Time) time.Time { return t.Truncate(day).AddDate(0, 0, 1-t.Day()) }},
	} {
		newest := map[time.Time]bool{}
		for i := 0; i < len(h.good) && len(newest) < limit.count; i++ {
			if start := limit.start(h.good[i].Time); !newest[start] {
				needed[h.good[i].ID], newest[start] = true, true
			}
		}
	}
	return needed
}

func (h *history) prune() error {
	needed, verdicts := h.needed(), h.rule.Judge(h.listed)
	h.listed = nil
	for _, v := range verdicts {
		state, busy := v.State(), h.rule.Busy[v.ID] != ""
		isGood := state == Complete && v.Kind == Scheduled && !v.Unhealthy && !slices.Contains(h.rule.Late, v.ID)
		switch {
		case v.Delete && (needed[v.ID] || busy || v.Kind == Manual || state == Pending || state == Archived):
			return fmt.Errorf("set %s was deleted: %s", v.ID, v.Reason)
		case !v.Delete && isGood && !needed[v.ID] && !busy && !h.rule.Now.Before(h.now):
			return fmt.Errorf("set %s was kept: %s", v.ID, v.Reason)
		case !v.Delete:
			h.listed = append(h.listed, v.Set)
			delete(needed, v.ID)
		}
	}
	if len(needed) > 0 {
		return fmt.Errorf("sets %v are needed now, but were deleted earlier", slices.Sorted(maps.Keys(needed)))
	}
	return nil
}

func TestYearsOfSetsKeepTheLastGoodOneOfEachVolume(t *testing.T) {
	happened := map[string]int{}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		keep := Keep{random.IntN(4), random.IntN(3) * 7, random.IntN(3) * 4, random.IntN(3) * 6}
		if keep == (Keep{}) {
			keep.Newest = 1
		}
		start := time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)
		h := history{random: random, rule: Retention{Keep: keep, Volumes: []string{"vol-a", "vol-b"}}, now: start, happened: happened}
		for i := 0; h.now.Before(start.AddDate(4, 0, 0)); i++ {
			h.backUp(fmt.Sprint(i))
			if err := h.prune(); err != nil {
				t.Fatalf("seed %d, %+v, on %s: %v", seed, keep, h.now, err)
			}
		}
	}
	if len(happened) != 11 {
		t.Errorf("some of the 11 kinds of trouble never happened: %v", happened)
	}
}
