package agent

import (
	"context"
	"fmt"
	"time"

	"nodeagent/hooks"
	"nodeagent/volumes"
)

// dryRunTimeout is all the patience that someone at a terminal has for AWS.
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

// dryRun returns a plan once the node is known, along with the error that the real run would end in.
func (a *Agent) dryRun(ctx context.Context, fill func(context.Context, *Plan) error, prepare ...func(context.Context) error) (*Plan, error) {
	a.restartTimeout(dryRunTimeout)
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	if err := inOrder(ctx, prepare...); err != nil {
		return nil, err
	}
	p := &Plan{NodeID: a.nodeID, InstanceID: a.instance.ID, Zone: a.instance.Zone, Volumes: []volumes.Plan{}, Steps: []volumes.Step{}}
	err := fill(ctx, p)
	if err != nil && len(p.Volumes) == 0 {
		return nil, err
	}
	return p, err
}

func (p *Plan) add(action, format string, args ...any) {
	p.Steps = append(p.Steps, volumes.Step{Action: action, Detail: fmt.Sprintf(format, args...)})
}

// PlanAttach is Attach as a dry run.
func (a *Agent) PlanAttach(ctx context.Context, only []string) (*Plan, error) {
	b := a.newBoot()
	defer b.awaitIMDSCheck()
	return a.dryRun(ctx, func(ctx context.Context, p *Plan) error { return b.planVolumes(ctx, p, only) }, b.findInstance, b.findNode, b.checkIMDS)
}

// PlanRun is Run as a dry run. It checks the hook script, but does not source it.
func (a *Agent) PlanRun(ctx context.Context, rerunHooks bool) (*Plan, error) {
	b := a.newBoot()
	b.rerunHooks = rerunHooks
	defer b.awaitIMDSCheck()
	return a.dryRun(ctx, func(ctx context.Context, p *Plan) error {
		if err := b.planVolumes(ctx, p, nil); err != nil {
			return err
		}
		for _, f := range a.config.Files {
			if !upToDate(f) && !b.leftToHook(f) {
				p.add("write", "%s", f.Path)
			}
		}
		configure, health := b.hooksDue()
		if configure {
			p.add("call", "%s", hooks.Configure)
		}
		if health {
			p.add("call", "%s", hooks.Health)
		}
		if b.verdictOwed() {
			p.add("send", "CONTINUE for the hook %s of the group %s", b.launch.Hook, b.launch.Group)
		}
		return nil
	}, b.findInstance, b.findLaunchHook, b.findNode, b.checkIMDS, b.loadScriptIfDue)
}

func (b *boot) planVolumes(ctx context.Context, p *Plan, only []string) error {
	specs, err := b.pick(only)
	if err != nil {
		return err
	}
	target, err := b.readTarget(ctx)
	if err != nil {
		return err
	}
	manager := b.volumeManager()
	if target.Warmed() {
		p.add("wait", "to leave the warm pool, before anything else")
		forgetLaunch(&b.saved)
		manager.MayAttach = func(context.Context) error { return nil }
	}
	plans, err := manager.PlanAttach(ctx, specs)
	p.Volumes = append(p.Volumes, plans...)
	return err
}

// PlanDetach is Detach as a dry run.
func (a *Agent) PlanDetach(ctx context.Context) (*Plan, error) {
	return a.dryRun(ctx, func(ctx context.Context, p *Plan) error {
		plans, err := a.volumeManager().PlanDetach(ctx, a.config.Volumes)
		p.Volumes = append(p.Volumes, plans...)
		return err
	}, a.findInstance, a.findNode)
}
