// Package restore puts nodes back to a backup set, from a workstation. It deletes nothing.
//
// Its progress is kept in the tags of the new volumes (volumes.go), so any workstation can resume it.
package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cloud"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// Options say what to restore.
type Options struct {
	Groups []string
	// Set is a set's id, "latest", or a time.
	Set string
	// Zone, if set, gets the new volumes, and no instance is replaced.
	Zone string
	// InitRate is EC2's VolumeInitializationRate, in MiB/s, or 0.
	InitRate int32
	// Timeout bounds each wait.
	Timeout time.Duration
}

// SetInfo describes a backup set.
type SetInfo struct {
	Group string    `json:"group"`
	ID    string    `json:"set"`
	Time  time.Time `json:"time"`
	// Kind is scheduled or manual.
	Kind string `json:"kind"`
	// State is complete, pending, failed, partial, archived or unreadable.
	State   string   `json:"state"`
	Volumes []string `json:"volumes"`
}

func describeSet(set backupset.Set) SetInfo {
	info := SetInfo{Group: set.Group, ID: set.ID, Time: set.Time, Kind: set.Kind, State: string(set.State()), Volumes: []string{}}
	for _, member := range set.Members {
		info.Volumes = append(info.Volumes, member.Name)
	}
	return info
}

// A session holds what every step needs.
type session struct {
	Options
	aws  *cloud.Clients
	wait poll.Waiter
}

func connect(ctx context.Context, options Options, log *zap.SugaredLogger) (session, error) {
	if len(slices.Compact(slices.Sorted(slices.Values(options.Groups)))) < len(options.Groups) {
		return session{}, problem.Invalid("a group is named twice").WithRemedy("name each once")
	}
	clients, err := cloud.ForWorkstation(ctx)
	return session{options, clients, poll.Waiter{Log: log}}, err
}

// until repeats try while it is pending, or fails with an AWS error that may pass.
func (s session) until(ctx context.Context, try func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	return s.wait.Until(ctx, poll.API, func() error { return cloud.RetryOnWorkstation(try(ctx)) })
}

// sets returns a group's sets, which outlive the group itself.
func (s session) sets(ctx context.Context, group string) ([]backupset.Set, error) {
	sets, err := backupset.List(ctx, s.aws.EC2, group)
	if err == nil && len(sets) == 0 {
		_, err = asg.Named(ctx, s.aws, []string{group}) // tells a mistyped name from a group with no backup
	}
	return sets, err
}

// List returns the sets of each group, the newest first.
func List(ctx context.Context, options Options, log *zap.SugaredLogger) ([]SetInfo, error) {
	s, err := connect(ctx, options, log)
	if err != nil {
		return nil, err
	}
	all := []SetInfo{}
	for _, group := range s.Groups {
		err := s.until(ctx, func(ctx context.Context) error {
			sets, err := s.sets(ctx, group)
			for _, set := range sets {
				all = append(all, describeSet(set))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Restore is a plan that is ready to run.
type Restore struct {
	// Nodes are the plan, and Run updates them with what it does.
	Nodes []*Node

	session session
}

// Plan changes nothing. It fails unless every group can be restored.
func Plan(ctx context.Context, options Options, log *zap.SugaredLogger) (*Restore, error) {
	choice, err := parseChoice(options.Set, len(options.Groups))
	if err != nil {
		return nil, err
	}
	s, err := connect(ctx, options, log)
	if err != nil {
		return nil, err
	}
	r := &Restore{session: s}
	var problems []error
	for _, group := range s.Groups {
		var node *Node
		err := s.until(ctx, func(ctx context.Context) (err error) {
			node, err = s.plan(ctx, group, choice)
			return err
		})
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", group, err))
		}
		r.Nodes = append(r.Nodes, node)
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return r, nil
}

// Run takes each step for every group before the next step: a member that was restored alone would wait
// for a quorum, or copy the bad data back. Until Finish, another Plan and Run resume this restore.
func (r *Restore) Run(ctx context.Context) error {
	s := r.session
	steps := []struct {
		name string
		run  func(context.Context, []*Node) error
	}{
		{"create the new volumes", s.create},
		{"retire the old volumes", s.retire},
		{"let the new volumes be selected", s.release},
		{"replace the instances", s.replace},
	}
	if s.Zone != "" {
		steps = steps[:3]
	}
	for i, step := range steps {
		s.wait.Log.Infof("step %d of %d: %s", i+1, len(steps), step.name)
		switch err := step.run(ctx, r.Nodes); {
		case errors.Is(err, problem.ErrRefused): // it cannot be resumed
			return fmt.Errorf("cannot %s: %w", step.name, err)
		case err != nil:
			return problem.New("cannot %s: %w", step.name, err).WithRemedy("no data was deleted, and the same command resumes the restore")
		}
	}
	return nil
}

// Finish records that the restore is over, so that the next one starts afresh. Show the result first:
// after a kill in between, the same command then shows it again.
func (r *Restore) Finish(ctx context.Context) error {
	return r.session.untag(ctx, allNewIDs(r.Nodes), tagRestoring, tagReplaces)
}
