package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"nodeagent/agent/config"
)

// A period says when sets are due.
type period struct {
	every time.Duration
	// origin is one of the times of the schedule. If it is zero, each set is due `every` after the last.
	origin time.Time
}

// followsClock is false with `before` and no `at`: that command may stop the service, and must not do so on
// every member at once unasked.
func followsClock(settings config.Backup) bool { return settings.HasAt || settings.Before == "" }

// newPeriod gives all of a cluster's nodes the same times, and spreads clusters out. Nodes of different releases
// must agree, so never change the hash.
func newPeriod(settings config.Backup, cluster string) period {
	if !followsClock(settings) {
		return period{every: settings.Every}
	}
	offset := settings.At
	if !settings.HasAt {
		hash := sha256.Sum256([]byte(cluster))
		offset = time.Duration(binary.BigEndian.Uint32(hash[:])) * time.Second
	}
	return period{settings.Every, time.Unix(0, 0).Add(offset % settings.Every)}
}

// dueAfter returns when the set after one of the given time is due.
func (p period) dueAfter(t time.Time) time.Time {
	if p.origin.IsZero() {
		return t.Add(p.every)
	}
	return t.Add(p.every - t.Sub(p.origin)%p.every)
}

// retryAfter never waits past the next set's time.
func (p period) retryAfter(t time.Time, wait time.Duration) time.Time {
	return t.Add(min(wait, p.dueAfter(t).Sub(t)))
}
