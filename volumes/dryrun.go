package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"nodeagent/volumes/awserr"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/poll"
)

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

func (c *claim) report(d decision, err error) Plan {
	p := Plan{Name: c.Name, ID: c.id, Device: c.Device, Mount: c.Mount, Steps: append([]Step{}, d.steps...), Warnings: append([]string{}, d.warnings...)}
	if c.disk != "" {
		p.Disk = "/dev/" + c.disk
	}
	if err != nil {
		p.Error = err.Error()
	}
	return p
}

// PlanAttach makes Attach's decisions without acting on them, and returns the error that it foresees.
func (m *Manager) PlanAttach(ctx context.Context, specs []Spec) ([]Plan, error) {
	all := m.arrivals(ctx, specs)
	problems := make([]error, len(all))
	if len(all.absent()) > 0 {
		var err error
		if problems, err = m.resolveEach(ctx, all); err != nil {
			return nil, err
		}
	}
	plans := make([]Plan, len(all))
	for i, c := range all {
		var d decision
		if problems[i] == nil {
			d, problems[i] = m.rehearse(ctx, c)
		}
		plans[i], problems[i] = c.report(d, problems[i]), c.blame(problems[i])
	}
	return plans, errors.Join(append(problems, all.distinct())...)
}

// resolveEach is resolve for reports: it keeps each claim's problem apart, and finding nothing is one.
func (m *Manager) resolveEach(ctx context.Context, all claims) ([]error, error) {
	var matches [][]ebs.Volume
	err := m.patiently(ctx, func() (err error) {
		matches, err = m.find(ctx, all)
		return err
	})
	if err != nil {
		return nil, err
	}
	problems := make([]error, len(all))
	for i, c := range all {
		if problems[i] = m.choose(c, matches[i]); problems[i] == nil && c.record == nil && c.disk == "" {
			problems[i] = fmt.Errorf("nothing matches, so a run would have %w waiting for %s", poll.ErrTimeout, c.sought())
		}
	}
	m.locate(all)
	return problems, nil
}

func (m *Manager) rehearse(ctx context.Context, c *claim) (decision, error) {
	seen, err := m.observe(ctx, c)
	if err != nil {
		return decision{}, err
	}
	d, err := plan(c.Spec, seen)
	if err != nil || !d.has(actionAttach) {
		return d, err
	}
	return d, m.patiently(ctx, func() error {
		return cmp.Or(m.MayAttach(ctx), m.tryAttach(ctx, c), m.occupant(ctx, c))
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
	all := m.arrivals(ctx, specs)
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
