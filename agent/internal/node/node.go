package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// Node is an Instance that knows which member of its cluster it is.
type Node struct {
	Instance
	NodeID string
	// Group is empty if no tag, config or call has named it.
	Group string
	Tags  map[string]string
	// Config has its placeholders expanded.
	Config   *config.Config
	Features []Feature

	// neededTags are those that a reboot in an outage cannot do without.
	neededTags []string
}

// NeededTags lists the instance tags that a config cannot be expanded without.
func NeededTags(written *config.Config) []string {
	needed := written.TagsUsed("")
	if written.NodeID == "" && !slices.Contains(needed, written.NodeIDTag) {
		needed = append(needed, written.NodeIDTag)
	}
	return needed
}

// Identify learns the node_id, and with it expands the config. It writes nothing.
func Identify(ctx context.Context, instance Instance, written *config.Config, member Membership, features []Feature) (Node, error) {
	needed := NeededTags(written)
	tags, err := instance.TagReader(written).Await(ctx, member.Tags, needed...)
	if err != nil {
		return Node{}, err
	}
	values := instance.values(written, tags)
	if values.NodeID == "" {
		return Node{}, problem.Invalid("the instance tag %s is empty", written.NodeIDTag).WithRemedy("give it this node's id")
	}
	expanded, err := written.Expand(values)
	if err != nil {
		return Node{}, err
	}
	instance.Log.Infof("node %q on %s in %s", values.NodeID, instance.InstanceID, instance.Zone)
	group := cmp.Or(member.Group, expanded.Lifecycle.Group, tags[identity.GroupTag], instance.Records.State().Group)
	return Node{instance, values.NodeID, group, tags, expanded, features, append(needed, identity.GroupTag)}, nil
}

// SaveIdentity is for status, and for a reboot in an outage.
func (n Node) SaveIdentity() {
	n.Records.Save(func(st *state.State) {
		st.NodeID, st.Group, st.Tags = n.NodeID, n.Group, map[string]string{}
		for _, key := range n.neededTags {
			if value, ok := n.Tags[key]; ok {
				st.Tags[key] = value
			}
		}
	})
}

// WithWaiter returns the node with its waits and its log going elsewhere.
func (n Node) WithWaiter(wait poll.Waiter) Node {
	n.Instance = n.Instance.WithWaiter(wait)
	return n
}

// CheckNotLeaving is CheckStaying for a node that has its volumes, which `detach` may have been told to give up.
func (n Node) CheckNotLeaving(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	if err := n.CheckStaying(ctx); err != nil {
		return err
	}
	if stored := n.Records.Read(); stored.Phase().Away() {
		return problem.New("the node is leaving (%s), so the launch goes no further", stored.Live.Leaving).WithRemedy("to bring it back, run `nodeagent run` again")
	}
	return nil
}

// leavingPace is well within the second that a detach gives a busy volume.
const leavingPace = 200 * time.Millisecond

// UntilLeaving returns a context that ends once a drain or a `detach` has begun, for work that may keep a volume busy.
func (n Node) UntilLeaving(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for poll.Sleep(ctx, leavingPace) && !n.Records.Phase().Away() {
		}
	}()
	return ctx, cancel
}
