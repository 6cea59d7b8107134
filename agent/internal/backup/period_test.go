package backup

import (
	"testing"
	"time"

	"nodeagent/agent/config"
)

func TestWhenTheNextSetIsDue(t *testing.T) {
	const hour = time.Hour
	for _, c := range []struct {
		name          string
		settings      config.Backup
		cluster       string
		last, wantDue string
	}{
		{"at", config.Backup{Every: 6 * hour, At: 3 * hour, HasAt: true}, "", "2027-01-04 08:59:59", "2027-01-04 09:00:00"},
		{"at, on the second", config.Backup{Every: 6 * hour, At: 21 * hour, HasAt: true}, "", "2027-01-04 09:00:00", "2027-01-04 15:00:00"},
		{"at midnight, with before", config.Backup{Every: 24 * hour, HasAt: true, Before: "x"}, "pg", "2027-01-04 09:00:00", "2027-01-05 00:00:00"},
		{"weeks count from 1970-01-01, a Thursday", config.Backup{Every: 168 * hour, At: 3 * hour, HasAt: true}, "", "2027-01-04 09:00:00", "2027-01-07 03:00:00"},
		{"before, and no at", config.Backup{Every: 6 * hour, Before: "x"}, "pg", "2027-01-04 08:12:34", "2027-01-04 14:12:34"},
		// These two are stored data in effect: a cluster's nodes may run different releases.
		{"a cluster's name", config.Backup{Every: 24 * hour}, "pg", "2027-01-04 00:00:00", "2027-01-04 11:18:58"},
		{"another cluster", config.Backup{Every: 24 * hour}, "etcd", "2027-01-04 00:00:00", "2027-01-04 23:58:10"},
	} {
		last, err := time.Parse(time.DateTime, c.last)
		if got := newPeriod(c.settings, c.cluster).dueAfter(last).Format(time.DateTime); err != nil || got != c.wantDue {
			t.Errorf("%s: got %s and error %v, want %s", c.name, got, err, c.wantDue)
		}
	}
}
