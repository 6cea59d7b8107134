package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// imdsCheckGrace lets a check that is all but done speak up, once the work is over.
const imdsCheckGrace = 25 * time.Millisecond

func (a *Agent) findInstance(ctx context.Context) (err error) {
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	a.journal.enter("identity")
	if a.metadata, err = cloud.NewMetadata(); err != nil {
		return err
	}
	if a.instance, err = identity.Discover(ctx, a.metadata, a.wait); err != nil {
		return err
	}
	if a.aws, err = cloud.New(ctx, a.metadata, a.instance.Region); err != nil {
		return err
	}
	a.recall()
	a.tags = identity.Tags{Metadata: a.metadata, EC2: a.aws.EC2, Instance: a.instance.ID, Wait: a.wait, Saved: a.saved.Tags}
	a.tags.Wanted = a.config.Hooks.Script != "" && !a.saved.Configured
	return nil
}

func (a *Agent) neededTags() []string {
	needed := a.config.TagsUsed("")
	if a.config.NodeID == "" && !slices.Contains(needed, a.config.NodeIDTag) {
		needed = append(needed, a.config.NodeIDTag)
	}
	return needed
}

func (a *Agent) values() config.Values {
	return config.Values{NodeID: cmp.Or(a.config.NodeID, a.tags.Values[a.config.NodeIDTag]), NodeIP: a.instance.IP, Tags: a.tags.Values}
}

// findNode learns the node_id, and with it expands the config.
func (a *Agent) findNode(ctx context.Context) error {
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	needed := a.neededTags()
	if err := a.tags.Await(ctx, needed...); err != nil {
		return err
	}
	if a.nodeID = a.values().NodeID; a.nodeID == "" {
		return fmt.Errorf("%w: the instance tag %s is empty; give it this node's id", config.ErrInvalid, a.config.NodeIDTag)
	}
	expanded, err := a.config.Expand(a.values())
	if err != nil {
		return err
	}
	a.config = expanded
	a.log.Infof("node %q on %s in %s", a.nodeID, a.instance.ID, a.instance.Zone)
	a.recallVolumes()
	if a.journal != nil { // a command that keeps no journal changes nothing
		a.rememberNode(append(needed, identity.GroupTag))
	}
	return nil
}

// findAction needs only the tags that its names use, so heartbeats do not wait for a late node_id.
func (a *Agent) findAction(ctx context.Context, hook string) (*lifecycle.Action, error) {
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	if err := a.tags.Await(ctx, a.config.TagsUsed("lifecycle.")...); err != nil {
		return nil, err
	}
	expand := func(name string) string { return config.Substitute(name, a.values().Lookup) }
	if a.group = cmp.Or(expand(a.config.Lifecycle.Group), a.tags.Values[identity.GroupTag], a.saved.Group); a.group == "" {
		a.group, _, _ = lifecycle.Membership(ctx, a.aws.AutoScaling, a.instance.ID) // this call is optional
	}
	if a.group == "" {
		if err := a.tags.Await(ctx, identity.GroupTag); err != nil {
			return nil, fmt.Errorf("%w; or name the group in lifecycle.group", err)
		}
		a.group = a.tags.Values[identity.GroupTag]
	}
	return &lifecycle.Action{Client: a.aws.AutoScaling, Group: a.group, Hook: expand(hook), Instance: a.instance.ID, Wait: a.wait}, nil
}

func (b *boot) findLaunchHook(ctx context.Context) (err error) {
	if b.config.Lifecycle.LaunchHook == "" {
		return nil
	}
	b.launch, err = b.findAction(ctx, b.config.Lifecycle.LaunchHook)
	return err
}

func (b *boot) startHeartbeat(ctx context.Context) error {
	if b.verdictOwed() {
		b.stopHeartbeat = b.launch.Heartbeat(ctx, b.config.Lifecycle.Heartbeat)
	}
	return nil
}

// checkIMDS holds the boot up only if the config enforces the metadata options.
func (b *boot) checkIMDS(ctx context.Context) error {
	most := b.config.MaxHopLimit
	if !b.config.EnforceIMDS {
		b.imdsChecked = make(chan struct{})
		go func() {
			defer close(b.imdsChecked)
			options, err := identity.ReadOptions(ctx, b.aws.EC2, b.instance.ID)
			if err != nil {
				b.log.Debugf("the metadata options are not checked: %v", err)
				return
			}
			for _, violation := range []error{options.CheckHopLimit(most), options.CheckTokens()} {
				if violation != nil {
					b.log.Warn(violation)
				}
			}
		}()
		return nil
	}
	ctx, cancel := b.bounded(ctx)
	defer cancel()
	return b.wait.Until(ctx, poll.API, func() error {
		options, err := identity.ReadOptions(ctx, b.aws.EC2, b.instance.ID)
		if awserr.Transient(err) || errors.Is(err, identity.ErrNotListed) {
			return poll.Pending("the metadata options, for imds.enforce (%v)", err)
		} else if err != nil {
			return fmt.Errorf("imds.enforce cannot check the hop limit: %w", err)
		}
		return errors.Join(options.CheckHopLimit(most), options.CheckTokens())
	})
}

func (b *boot) awaitIMDSCheck() {
	if b.imdsChecked != nil {
		select {
		case <-b.imdsChecked:
		case <-time.After(imdsCheckGrace):
		}
	}
}
