// Package nodestate names the states of a node, and spells the tag in which it publishes one.
package nodestate

import (
	"slices"
	"strings"
	"time"
)

// State is the one word for how a node is.
type State string

// The states. docs/monitoring.md gives their meanings.
const (
	Starting  State = "starting"
	Ready     State = "ready"
	Healthy   State = "healthy"
	Unhealthy State = "unhealthy"
	Failed    State = "failed"
	Leaving   State = "leaving"
	Unknown   State = "unknown"
)

var All = []State{Starting, Ready, Healthy, Unhealthy, Failed, Leaving, Unknown}

const (
	// Tag is the instance tag that holds a Report.
	Tag = "nodeagent:status"
	// RefreshEvery is how often a node writes a Report that has not changed.
	RefreshEvery = 5 * time.Minute
	// staleAfter allows for two lost refreshes.
	staleAfter = 3 * RefreshEvery
	// maxTagLength is EC2's limit on a value, in characters.
	maxTagLength = 256
)

// Report is a state, and why.
type Report struct {
	State State
	// Reason is in the agent's own words, never a command's output.
	Reason string
}

// TagValue spells the report as STATE TIME [REASON].
func (r Report) TagValue(now time.Time) string {
	words := append([]string{string(r.State), now.UTC().Format(time.RFC3339)}, strings.Fields(r.Reason)...)
	value := []rune(strings.Join(words, " "))
	return strings.TrimSpace(string(value[:min(len(value), maxTagLength)]))
}

// ParseTag gives Unknown for a value that is stale or cannot be read.
func ParseTag(value string, now time.Time) Report {
	word, rest, _ := strings.Cut(value, " ")
	stamp, reason, _ := strings.Cut(rest, " ")
	written, err := time.Parse(time.RFC3339, stamp)
	switch {
	case err != nil || !slices.Contains(All, State(word)):
		return Report{Unknown, "its " + Tag + " tag cannot be read"}
	// A time far ahead would otherwise stay fresh long after its writer has died.
	case now.Sub(written).Abs() > staleAfter:
		return Report{Unknown, "its last report, " + word + ", is dated " + stamp}
	}
	return Report{State(word), reason}
}

func (r Report) String() string {
	if r.Reason == "" {
		return string(r.State)
	}
	return string(r.State) + ": " + r.Reason
}

// HandoverTag, on an instance in service, asks it to hand its volumes to the instance that the value names.
const HandoverTag = "nodeagent:handover"

// The words that a Report's reason carries for roll. Earlier releases show them as text.
const (
	// WordFailing, WordNew and WordLeader go with Healthy, in any combination.
	WordFailing = "failing"
	WordNew     = "new"
	WordLeader  = "leader"
	// DrainFailed and HandedOver start the reason of Leaving.
	DrainFailed = "drain failed"
	HandedOver  = "handed over"
)

const (
	// NewFor is how long a node says WordNew, and NewRefreshEvery how often it writes its Report meanwhile.
	NewFor          = 10 * time.Minute
	NewRefreshEvery = 30 * time.Second
)

// HealthyAnd reports whether the node is Healthy, with one of the words that go with that.
func (r Report) HealthyAnd(word string) bool {
	return r.State == Healthy && slices.Contains(strings.Fields(r.Reason), word)
}

// LeavingWith reports whether the node is Leaving, for DrainFailed or HandedOver.
func (r Report) LeavingWith(reason string) bool {
	return r.State == Leaving && strings.HasPrefix(r.Reason, reason)
}

// DrainFailed reports whether a drain failed, or a handover was refused. A node that serves again goes on
// saying so for as long as that handover's tag stays.
func (r Report) DrainFailed() bool { return strings.HasPrefix(r.Reason, DrainFailed) }

// Holders lists the instances that a Ready node waits for. An earlier release names none.
func (r Report) Holders() []string {
	if r.State != Ready {
		return nil
	}
	return slices.DeleteFunc(strings.Fields(r.Reason), func(word string) bool { return !strings.HasPrefix(word, "i-") })
}
