// Package decide is what roll and restore do next, given a view. It makes no call and reads no clock.
// Each pass decides from the present state, so resuming and backing out are decisions like any other.
package decide

import (
	"fmt"
	"strings"
	"time"

	"nodeagent/agent/internal/cluster/view"
)

// A Command is a roll or a restore. Its executor reads what Query asks for, passes that to Decide, and
// gives the result of any action to Record.
type Command interface {
	Query() view.Query
	// Decide takes the cause of an interruption, such as Ctrl-C, or nil.
	Decide(v view.View, interrupt error) Step
	Record(Action, Result)
}

// A Step is one decision. With only Notes, it means to look again at once.
type Step struct {
	Notes  []Note
	Action *Action
	// Waiting completes "waiting for". Urgent means that a node is down, or may be at any moment.
	Waiting string
	Urgent  bool
	// Done ends the command, with Err.
	Done bool
	Err  error
}

// A Note is a line for the log.
type Note struct {
	Group, Text string
	Warning     bool
}

// Kind is the call that an Action makes.
type Kind int

// The kinds of Action.
const (
	Terminate Kind = iota
	// TerminateAndShrink also lowers the desired capacity by one.
	TerminateAndShrink
	Abandon
	Protect
	Unprotect
	SetCapacity
	Tag
	Untag
	// CheckUntag asks whether IAM allows Untag, and changes nothing.
	CheckUntag
	CreateVolume
	Kinds
)

// An Action is one change to AWS. Each is safe to repeat.
type Action struct {
	Kind  Kind
	Group string
	// IDs are one instance, or some volumes.
	IDs      []string
	Capacity int
	// Hooks are the launch hooks, of which Abandon ends the first that is active.
	Hooks []string
	// Tags are to add. Keys are to remove, or name the purpose of the Tags.
	Tags   map[string]string
	Keys   []string
	Volume *VolumeRequest
}

// A VolumeRequest leaves what is zero to the snapshot and the type.
type VolumeRequest struct {
	Token, Snapshot, Zone, Type, KMSKey string
	SizeGiB, IOPS, Throughput, InitRate int32
}

func onInstance(kind Kind, group, id string) Action {
	return Action{Kind: kind, Group: group, IDs: []string{id}}
}

func setCapacity(group string, capacity int) Action {
	return Action{Kind: SetCapacity, Group: group, Capacity: capacity}
}

var wordings = [Kinds]struct{ planned, done string }{
	Terminate:          {"terminate %s", "terminating %s"},
	TerminateAndShrink: {"terminate %s, and lower the capacity", "terminating %s"},
	Abandon:            {"send ABANDON for %s", "sent ABANDON for %s"},
	Protect:            {"protect %s from scale-in", "protected %s from scale-in"},
	Unprotect:          {"lift the protection of %s", "lifted the protection of %s"},
	SetCapacity:        {"set the desired capacity to %s", "set the desired capacity to %s"},
	Tag:                {"put %s", "put %s"},
	Untag:              {"remove %s", "removed %s"},
	CheckUntag:         {"check that it may remove a tag of %s", "roll may remove the handover tag of %s"},
	CreateVolume:       {"create a volume from %s", "creating a volume from %s"},
}

func (a Action) object() string {
	ids := strings.Join(a.IDs, ", ")
	switch a.Kind {
	case SetCapacity:
		return fmt.Sprint(a.Capacity)
	case Tag:
		return strings.Join(a.Keys, ", ") + " on " + ids
	case Untag:
		return strings.Join(a.Keys, ", ") + " from " + ids
	case CreateVolume:
		return a.Volume.Snapshot
	}
	return ids
}

func (a Action) String() string { return fmt.Sprintf(wordings[a.Kind].planned, a.object()) }

// Taken is the log's line once AWS has accepted the action.
func (a Action) Taken() string { return fmt.Sprintf(wordings[a.Kind].done, a.object()) }

type actionKey struct {
	kind          Kind
	group, object string
}

func (a Action) key() actionKey {
	if a.Kind == CreateVolume {
		return actionKey{a.Kind, a.Group, a.Volume.Token}
	}
	return actionKey{a.Kind, a.Group, a.object()}
}

// Outcome is how AWS took an action.
type Outcome int

// The outcomes.
const (
	Untried Outcome = iota
	Accepted
	// Unanswered may or may not have taken effect.
	Unanswered
	// Deferred took no effect, and may work later: AWS is throttling or busy.
	Deferred
	// Rejected does not fit the state that AWS has, which a read will show.
	Rejected
	// Failed will not work, as when IAM denies it.
	Failed
)

// A Result is what came of an action.
type Result struct {
	Outcome Outcome
	At      time.Time
	Err     error
	// Code is AWS's for Err. VolumeID and VolumeState are the reply to CreateVolume.
	Code, VolumeID, VolumeState string
}
