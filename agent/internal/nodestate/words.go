package nodestate

import (
	"slices"
	"strings"
	"time"
)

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
