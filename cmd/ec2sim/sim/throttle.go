package sim

import (
	"cmp"
	"strings"
	"time"
)

// A bucket is one action's rate limit, which the whole account shares.
type bucket struct {
	spent float64
	at    time.Time
}

func (c *Cloud) takeToken(action string) bool {
	burst, refill := 50.0, 5.0
	if strings.HasPrefix(action, "Describe") {
		burst, refill = 100, 20
	} else if strings.HasSuffix(action, "Tags") {
		burst, refill = 100, 10
	}
	b := cmp.Or(c.buckets[action], &bucket{})
	c.buckets[action] = b
	b.spent, b.at = max(0, b.spent-time.Since(b.at).Seconds()*refill), time.Now()
	if b.spent+1 > burst {
		return false
	}
	b.spent++
	return true
}
