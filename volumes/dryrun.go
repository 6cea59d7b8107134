package volumes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/setup"
	"nodeagent/volumes/poll"
)

const actionWait = "wait"

// Step is one change.
type Step struct {
	Action string `json:"action"`
	Detail string `json:"detail"`
	// KnownAfter is "attach" or "mount" for a step that depends on a disk which cannot be read yet.
	KnownAfter string `json:"known_after,omitempty"`
}

// Plan is what a real run would do to one volume.
type Plan struct {
	Name     string   `json:"name"`
	ID       string   `json:"id"`
	Device   string   `json:"device"`
	Disk     string   `json:"disk"`
	Mount    string   `json:"mount"`
	Steps    []Step   `json:"steps"`
	Warnings []string `json:"warnings"`
	// Error is why the real run would stop at this volume.
	Error string `json:"error,omitempty"`
}

func (c *claim) report(d setup.Plan, err error) Plan {
	p := Plan{Name: c.Name, ID: c.id, Device: c.Device, Mount: c.Mount, Steps: []Step{}, Warnings: append([]string{}, d.Warnings...)}
	for _, step := range d.Steps {
		p.Steps = append(p.Steps, Step(step))
	}
	if c.disk != "" {
		p.Disk = "/dev/" + c.disk
	}
	p.Error = problem.Text(err)
	return p
}

// PlanAttach makes Attach's decisions without acting on them, and returns the error that it foresees.
func (m *Manager) PlanAttach(ctx context.Context, specs []Spec) ([]Plan, error) {
	all, points := m.attachClaims(ctx, specs), m.allMountPoints(specs)
	problems := make([]error, len(all))
	if len(all.absent()) > 0 {
		var err error
		if problems, err = m.resolveEach(ctx, all); err != nil {
			return nil, err
		}
	}
	plans := make([]Plan, len(all))
	for i, c := range all {
		var d setup.Plan
		if problems[i] == nil {
			d, problems[i] = m.plan(ctx, c, points)
		}
		if problems[i] == nil && d.Has(setup.ActionAttach) {
			problems[i] = m.tryAttaching(ctx, c)
		}
		plans[i], problems[i] = c.report(d, problems[i]), c.withName(problems[i])
	}
	return plans, errors.Join(append(problems, all.checkTogether(points))...)
}

// checkTogether finds what is wrong with no one volume.
func (all claims) checkTogether(points map[string]string) error {
	return errors.Join(all.distinct(), distinctMountPoints(points), checkUnmixed(all.records()))
}

// Rehearse reports whether another instance holds any of the volumes. If so, its error is what else would
// stop Attach once that has let go. It changes nothing, and needs no lock.
func (m *Manager) Rehearse(ctx context.Context, specs []Spec) (held bool, err error) {
	all, points := m.attachClaims(ctx, specs), m.allMountPoints(specs)
	if len(all.absent()) == 0 {
		return false, nil
	}
	problems, err := m.resolveEach(ctx, all)
	if err != nil {
		return false, err
	}
	for i, c := range all {
		problems[i] = c.withName(problems[i])
	}
	wanted := slices.DeleteFunc(all.absent(), func(c *claim) bool { return c.record == nil || m.attachment(c) != nil })
	held = slices.ContainsFunc(wanted, func(c *claim) bool { return len(c.record.Attachments) > 0 })
	if err := errors.Join(append(problems, all.checkTogether(points))...); err != nil || !held {
		return held, err
	}
	for _, c := range wanted {
		if _, err := m.plan(ctx, c, points); err != nil {
			return true, c.withName(err)
		}
	}
	return true, m.tryAttaching(ctx, wanted...)
}

// resolveEach is resolve for reports: it keeps each claim's problem apart, and finding nothing is one.
func (m *Manager) resolveEach(ctx context.Context, all claims) ([]error, error) {
	var matches [][]ebs.Volume
	err := m.retryTransient(ctx, func() (err error) {
		matches, err = m.find(ctx, all)
		return err
	})
	if err != nil {
		return nil, err
	}
	problems := make([]error, len(all))
	for i, c := range all {
		if problems[i] = m.choose(c, matches[i]); problems[i] == nil && c.record == nil && c.disk == "" {
			problems[i] = fmt.Errorf("nothing matches, so a run would have %w waiting for %s", poll.ErrTimeout, c.describeSelector())
		}
	}
	m.locate(all)
	return problems, nil
}

// plan puts the steps that would bring a volume here before those of the filesystem layer.
func (m *Manager) plan(ctx context.Context, c *claim, points map[string]string) (setup.Plan, error) {
	device, err := m.device(ctx, c)
	if err != nil {
		return setup.Plan{}, err
	}
	p, err := setup.NewJob(m.ebsSpec(c.Spec, points), device, m.Intents, m.waiterFor(c.Name)).Plan(ctx)
	if c.disk == "" {
		p.Steps = append(m.attachSteps(c), p.Steps...)
	}
	return p, err
}

func (m *Manager) attachSteps(c *claim) []setup.Step {
	var p setup.Plan
	switch ours := m.attachment(c); {
	case ours != nil:
		p.Add(actionWait, "for the attachment, which is %s", ours.State)
		return p.Steps
	case len(c.record.Attachments) > 0:
		p.Add(actionWait, "for %s to let go", c.record.Attachments[0].Instance)
	case c.record.State != "available":
		p.Add(actionWait, "for the volume, which is %s", c.record.State)
	}
	p.Add(setup.ActionAttach, "at %s", c.Device)
	return p.Steps
}

// tryAttaching tests all that can be tested of an attach without making one.
func (m *Manager) tryAttaching(ctx context.Context, wanted ...*claim) error {
	return m.retryTransient(ctx, func() error {
		if err := m.MayAttach(ctx); err != nil {
			return err
		}
		for _, c := range wanted {
			if err := m.tryAttach(ctx, c); err != nil {
				return err
			}
		}
		return m.checkNames(ctx, wanted...)
	})
}

// tryAttach tests the permission alone. EC2 may answer about the volume's state instead, which
// means that IAM let the call through.
func (m *Manager) tryAttach(ctx context.Context, c *claim) error {
	return permission(m.ebs().Attach(ctx, c.id, c.Device, true))
}

func permission(err error) error {
	if ebs.Retryable(err) && !awserr.Transient(err) {
		return nil
	}
	return err
}

// Finding is what EC2 says about one configured volume.
type Finding struct {
	ID string
	// Problem is why no single usable volume matches. The rest is set only without one.
	Problem error
	// Holder is the other instance that has the volume.
	Holder              string
	DeleteOnTermination bool
	// Attach and Detach are the outcomes of trying each permission.
	Attach, Detach error
}

// Survey asks EC2 about each volume, and reads no disk.
func (m *Manager) Survey(ctx context.Context, specs []Spec) ([]Finding, error) {
	all := m.attachClaims(ctx, specs)
	problems, err := m.resolveEach(ctx, all)
	if err != nil {
		return nil, err
	}
	findings := make([]Finding, len(all))
	for i, c := range all {
		f := &findings[i]
		if f.ID, f.Problem = c.id, problems[i]; f.Problem != nil || c.record == nil {
			continue
		}
		if a := m.attachment(c); a != nil {
			f.DeleteOnTermination = a.DeleteOnTermination
		} else if len(c.record.Attachments) > 0 {
			f.Holder, f.DeleteOnTermination = c.record.Attachments[0].Instance, c.record.Attachments[0].DeleteOnTermination
		}
		if c.Attachable() {
			f.Attach = m.tryAttach(ctx, c)
		}
		f.Detach = permission(m.ebs().Detach(ctx, c.id, true))
	}
	return findings, nil
}

// Covering returns, by volume name, an fstab line that would cover the volume if it were mounted. It needs no network.
func Covering(specs []Spec) (map[string]error, error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	table, err := fstab.Read()
	if err != nil {
		return nil, err
	}
	points, found := mountPoints(specs), map[string]error{}
	for name, point := range points {
		if err := setup.CheckCover(point, slices.Collect(maps.Values(points)), table, mounts); err != nil {
			found[name] = err
		}
	}
	return found, nil
}
