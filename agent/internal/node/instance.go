// Package node holds the values that every feature works from: the Instance, then the Node. Each is made
// once, and never changes.
package node

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// Instance is this machine, and the ways to ask and to remember things about it.
type Instance struct {
	identity.Document
	Metadata *cloud.Metadata
	AWS      *cloud.Clients
	Records  state.Records
	Wait     poll.Waiter
	Log      *zap.SugaredLogger
}

// FindInstance waits for the metadata service.
func FindInstance(ctx context.Context, wait poll.Waiter) (Instance, error) {
	metadata, err := cloud.NewMetadata()
	if err != nil {
		return Instance{}, err
	}
	document, err := identity.Discover(ctx, metadata, wait)
	if err != nil {
		return Instance{}, err
	}
	clients, err := cloud.New(ctx, metadata, cloud.Place{Region: document.Region, IPv6Only: document.IPv6Only()})
	if err != nil {
		return Instance{}, err
	}
	records := state.Records{Store: state.System, Instance: document.InstanceID, Log: wait.Log}
	return Instance{document, metadata, clients, records, wait, wait.Log}, nil
}

// WithWaiter returns the instance with its waits and its log going elsewhere.
func (i Instance) WithWaiter(wait poll.Waiter) Instance {
	i.Wait, i.Log = wait, wait.Log
	return i
}

// TagReader reads the instance's tags for a config.
func (i Instance) TagReader(written *config.Config) identity.TagReader {
	saved := i.Records.State()
	return identity.TagReader{
		Metadata: i.Metadata, EC2: i.AWS.EC2, Instance: i.InstanceID, Wait: i.Wait, Saved: saved.Tags,
		WantAll: written.Hooks.Script != "" && !saved.Configured || written.Hooks.Prepare != "" && !i.Records.Facts().Prepared,
	}
}

// Membership is the instance's Auto Scaling group, and the tags that were read to find it. The zero
// value is for a command that needs no lifecycle hook.
type Membership struct {
	Group string
	Tags  map[string]string
}

// FindAction returns a lifecycle hook as it applies to the instance. It waits only for the tags that the
// lifecycle names use, so that heartbeats do not wait for a late node_id.
func (i Instance) FindAction(ctx context.Context, written *config.Config, hook string) (lifecycle.Action, Membership, error) {
	reader := i.TagReader(written)
	tags, err := reader.Await(ctx, nil, written.TagsUsed("lifecycle.")...)
	if err != nil {
		return lifecycle.Action{}, Membership{}, err
	}
	expand := i.values(written, tags).Lookup
	group := cmp.Or(config.Substitute(written.Lifecycle.Group, expand), tags[identity.GroupTag], i.Records.State().Group)
	if group == "" {
		group, _, _ = lifecycle.Membership(ctx, i.AWS.AutoScaling, i.InstanceID) // this call is optional
	}
	if group == "" {
		if tags, err = reader.Await(ctx, tags, identity.GroupTag); err != nil {
			return lifecycle.Action{}, Membership{}, problem.New("%w", err).WithRemedy("or name the group in lifecycle.group")
		}
		group = tags[identity.GroupTag]
	}
	action := lifecycle.Action{Client: i.AWS.AutoScaling, Group: group, Hook: config.Substitute(hook, expand), Instance: i.InstanceID, Wait: i.Wait}
	return action, Membership{group, tags}, nil
}

func (i Instance) values(written *config.Config, tags map[string]string) config.Values {
	return config.Values{NodeID: cmp.Or(written.NodeID, tags[written.NodeIDTag]), NodeIP: i.IP, Tags: tags}
}

// AwaitTarget waits out a metadata service that is not answering.
func (i Instance) AwaitTarget(ctx context.Context) (target lifecycle.Target, err error) {
	err = i.Wait.Until(ctx, poll.Every(lifecycle.TargetPace), func() (err error) {
		if target, err = lifecycle.ReadTarget(ctx, i.Metadata); err != nil {
			return poll.Pending("the target lifecycle state (%v)", err)
		}
		return nil
	})
	return target, err
}

// CheckNotInReserve returns an error if the volumes are meant for another instance, or if that cannot be told.
func (i Instance) CheckNotInReserve() error {
	stored := i.Records.Read()
	if stored.Handover.GivingUp() {
		return problem.New("this instance is in reserve after a handover to %s, so it takes no volume and starts no service", stored.Handover.NewInstance).
			WithRemedy("run `nodeagent roll` again to finish; `watch` takes the volumes back once the tag %s is removed", nodestate.HandoverTag)
	}
	return stored.Err
}

// CheckStaying returns an error if the instance is on its way out or in reserve, and so must not take a
// volume, start a hook or go into service.
func (i Instance) CheckStaying(ctx context.Context) error {
	if err := i.CheckNotInReserve(); err != nil {
		return err
	}
	target, err := i.AwaitTarget(ctx)
	if err != nil {
		return err
	}
	if target.Terminated() || target.Warmed() {
		return problem.New("the instance's target lifecycle state is %s, so the launch goes no further", target)
	}
	spot, err := lifecycle.AwaitSpotNotice(ctx, i.Metadata, i.Wait)
	if spot {
		return problem.New("the instance has a Spot notice, so the launch goes no further")
	}
	return err
}
