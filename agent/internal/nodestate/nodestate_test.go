package nodestate

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestTheTag(t *testing.T) {
	now := time.Date(2026, 12, 25, 3, 0, 0, 0, time.UTC)
	const released = "unhealthy 2026-12-25T03:00:00Z volume data is full"
	report := Report{Unhealthy, "volume data is full"}
	if got := report.TagValue(now); got != released {
		t.Errorf("it is spelled %q", got)
	}
	if got := ParseTag(released, now.Add(15*time.Minute)); got != report {
		t.Errorf("it reads as %v", got)
	}
	for _, value := range []string{"", "healthy", "healthy soon", "splendid 2026-12-25T03:00:00Z", "healthy 2026-12-25T02:44:59Z", "healthy 2027-01-01T00:00:00Z"} {
		if got := ParseTag(value, now); got.State != Unknown || got.Reason == "" {
			t.Errorf("%q reads as %v", value, got)
		}
	}
	if long := (Report{Failed, strings.Repeat("é\n", 300)}).TagValue(now); utf8.RuneCountInString(long) > 256 || strings.Contains(long, "\n") {
		t.Errorf("EC2 would not take %q", long)
	}
}
