package agent

import (
	"context"
	"time"

	"nodeagent/agent/internal/backup"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/imds"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/storage"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

// dryRunTimeout is as long as someone at a terminal will wait for AWS.
const dryRunTimeout = time.Minute

// Plan is what a real run would do.
type Plan struct {
	NodeID     string         `json:"node_id"`
	InstanceID string         `json:"instance_id"`
	Zone       string         `json:"zone"`
	Volumes    []volumes.Plan `json:"volumes"`
	// Steps are those of the node as a whole: waiting in a warm pool, files, hooks and the verdict.
	Steps []volumes.Step `json:"steps"`
}

// PlanAttach is Attach as a dry run.
func (a *Agent) PlanAttach(ctx context.Context, only []string) (*Plan, error) {
	return a.dryRun(ctx, "", func(ctx context.Context, n node.Node, p *Plan) error {
		_, err := p.addAttach(ctx, n, node.Request{Only: only})
		return err
	})
}

// PlanRun is Run as a dry run. It checks the hook script, but does not source it.
func (a *Agent) PlanRun(ctx context.Context, rerunHooks bool) (*Plan, error) {
	return a.dryRun(ctx, a.config.Lifecycle.LaunchHook, func(ctx context.Context, n node.Node, p *Plan) error {
		if err := checkCommands(ctx, n); err != nil {
			return err
		}
		request, err := p.addAttach(ctx, n, node.Request{RerunHooks: rerunHooks})
		if err != nil {
			return err
		}
		due := n.Due(request)
		for _, f := range n.Features {
			if due.TakeBack && f.TakeBack != nil || f.Plan == nil {
				continue
			}
			steps, err := f.Plan(ctx, n, due)
			p.Steps = append(p.Steps, steps...)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// PlanDetach is Detach as a dry run.
func (a *Agent) PlanDetach(ctx context.Context) (*Plan, error) {
	return a.dryRun(ctx, "", func(ctx context.Context, n node.Node, p *Plan) error {
		plans, err := storage.Manager(n).PlanDetach(ctx, storage.Specs(n))
		p.Volumes = append(p.Volumes, plans...)
		return err
	})
}

// dryRun returns a plan once the node is known, along with the error that the real run would end in.
func (a *Agent) dryRun(ctx context.Context, hook string, fill func(context.Context, node.Node, *Plan) error) (*Plan, error) {
	ctx, cancel := context.WithTimeout(cloud.WithFailFast(ctx), min(a.config.Timeout, dryRunTimeout))
	defer cancel()
	n, err := a.lookUp(ctx, hook)
	if err != nil {
		return nil, err
	}
	p := &Plan{NodeID: n.NodeID, InstanceID: n.InstanceID, Zone: n.Zone, Volumes: []volumes.Plan{}, Steps: []volumes.Step{}}
	err = fill(ctx, n, p)
	if err != nil && len(p.Volumes) == 0 {
		return nil, err
	}
	return p, err
}

// lookUp identifies the node, and writes nothing. With the name of a lifecycle hook, it insists on a group.
func (a *Agent) lookUp(ctx context.Context, hook string) (node.Node, error) {
	instance, err := node.FindInstance(ctx, poll.Waiter{Log: a.log})
	if err != nil {
		return node.Node{}, err
	}
	_, member, err := a.findAction(ctx, instance, hook)
	if err != nil {
		return node.Node{}, err
	}
	return node.Identify(ctx, instance, a.config, member, features())
}

// addAttach returns the request as it stands once any wait in a warm pool is over.
func (p *Plan) addAttach(ctx context.Context, n node.Node, request node.Request) (node.Request, error) {
	finishIMDS, err := imds.Verify(ctx, n)
	defer finishIMDS()
	if err != nil {
		return request, err
	}
	if err := n.CheckNotInReserve(); err != nil {
		return request, err
	}
	target, err := n.AwaitTarget(ctx)
	if err != nil {
		return request, err
	}
	request.Relaunch = target.Warmed()
	if request.Relaunch {
		p.Steps = append(p.Steps, volumes.Step{Action: "wait", Detail: "to leave the warm pool, before any volume or hook"})
	}
	for _, f := range n.Features {
		if f.PlanAttach == nil {
			continue
		}
		plans, err := f.PlanAttach(ctx, n, request)
		p.Volumes = append(p.Volumes, plans...)
		if err != nil {
			return request, err
		}
	}
	return request, nil
}

// PlanBackup is Backup as a dry run.
func (a *Agent) PlanBackup(ctx context.Context) (*Plan, error) {
	return a.dryRun(ctx, "", func(ctx context.Context, n node.Node, p *Plan) (err error) {
		p.Steps, err = backup.Plan(ctx, n)
		return err
	})
}
