// Package files writes the config's files, from its own text, S3, Parameter Store or Secrets Manager, and keeps them fresh.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

// RefreshTimeout bounds fetching again what the node already has.
const RefreshTimeout = 10 * time.Second

// Feature leaves alone a file that is as it should be.
var Feature = node.Feature{Ready: ready, Launch: writeAll, TakeBack: putBack, Watch: watch, Plan: plan, Check: check, Commands: commands, Policy: policy}

func launchWriter(n node.Node, due node.Due) writer {
	recorded := entries(n)
	return writer{Node: n, read: newFetcher(n).read, keepsAttributes: func(f config.File) bool {
		return !due.Configure && recorded[f.Path].OwnAttributes
	}}
}

func writeAll(ctx context.Context, l node.Launch) error {
	forgetRemoved(l.Node)
	w, stored := launchWriter(l.Node, l.Due), l.Records.Read()
	w.owesOnChange = stored.HasServed() || stored.Saved.Configured // configure has started the service
	var files []config.File
	for _, f := range l.Config.Files {
		l.Journal.Enter("files")
		if _, _, err := f.Owner.Lookup(); err != nil {
			l.Log.Warnf("%v; %s gets the owner %s once it exists", err, f.Path, f.Owner)
		}
		if keepsHookEdit(l.Node, l.Due, f) {
			l.Log.Infof("keeping %s as %s left it; --rerun-hooks writes it afresh", f.Path, hooks.Configure)
		} else {
			files = append(files, f)
		}
	}
	// The copies that a node may keep share one short timeout, or an outage would cost it once for each.
	keepBy := time.Now().Add(RefreshTimeout)
	for _, set := range bySource(files) {
		deadline := time.Now().Add(l.Config.Timeout)
		if mayKeep(l.Due, set...) && keepBy.Before(deadline) {
			deadline = keepBy
		}
		bounded, cancel := context.WithDeadline(ctx, deadline)
		err := w.write(bounded, set)
		cancel()
		if ctx.Err() == nil {
			recordOutcome(l.Node, set, err)
		}
		if err := unlessKept(ctx, l.Node, l.Due, set, err); err != nil {
			return err
		}
	}
	return nil
}

// mayKeep is true of copies that a launched node already has: a reboot must work while AWS is down.
func mayKeep(due node.Due, files ...config.File) bool {
	return !due.Launch && !slices.ContainsFunc(files, func(f config.File) bool { return f.Source == "" || !exists(f.Path) })
}

// unlessKept makes a source's failure a warning, if the present copies may be kept.
func unlessKept(ctx context.Context, n node.Node, due node.Due, files []config.File, err error) error {
	if _, local := errors.AsType[diskError](err); err == nil || local || !mayKeep(due, files...) || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	n.Log.Warnf("keeping %s as it is: %v", pathsOf(files), err)
	return nil
}

// keepsHookEdit keeps a retry or a reboot, which skip configure, from undoing its edits.
func keepsHookEdit(n node.Node, due node.Due, f config.File) bool {
	return !due.Configure && editedByConfigure(n, f)
}

func pathsOf(files []config.File) string {
	var paths []string
	for _, f := range files {
		paths = append(paths, f.Path)
	}
	return strings.Join(paths, ", ")
}

func plan(ctx context.Context, n node.Node, due node.Due) (steps []volumes.Step, err error) {
	w := launchWriter(n, due)
	for _, f := range n.Config.Files {
		if keepsHookEdit(n, due, f) {
			continue
		}
		changes, err := w.wouldChange(ctx, f)
		if err := unlessKept(ctx, n, due, []config.File{f}, err); err != nil {
			return steps, fmt.Errorf("write %s: %w", f.Path, err)
		}
		if changes {
			steps = append(steps, volumes.Step{Action: "write", Detail: f.Path})
		}
		if due.Launch && f.Refresh > 0 {
			steps = append(steps, volumes.Step{Action: "watch", Detail: fmt.Sprintf("refreshes %s every %s", f.Path, f.Refresh)})
		}
		if (due.Launch || changes) && f.OnChange != "" {
			steps = append(steps, volumes.Step{Action: "watch", Detail: "runs on_change when " + f.Path + " changes on a launched node"})
		}
	}
	return steps, nil
}

func (w writer) wouldChange(ctx context.Context, f config.File) (changes bool, err error) {
	p, err := openPlace(f.Path, false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return true, w.read(ctx, f, discard)
	} else if err != nil {
		return false, onDisk(err)
	}
	defer p.close()
	err = w.read(ctx, f, func(content io.Reader) error {
		return p.compare(w.attributesFor(p, f), content, func(io.Reader) error {
			changes = true
			return nil
		})
	})
	return changes, err
}

func discard(io.Reader) error { return nil }

func ready(ctx context.Context, n node.Node) (string, error) {
	sources := newFetcher(n)
	for _, f := range n.Config.Files {
		if err := sources.read(ctx, f, discard); err != nil {
			return "the source of " + f.Path + " cannot be fetched", err
		}
	}
	return "", nil
}

func check(ctx context.Context, n node.Node) (checks []node.Check) {
	sources, recorded := newFetcher(n), entries(n)
	for _, f := range n.Config.Files {
		if f.Source != "" {
			ctx, cancel := node.CheckContext(ctx)
			err := sources.read(ctx, f, discard)
			cancel()
			if err == nil && f.Refresh > 0 && editedByConfigure(n, f) {
				err = errEdited
			}
			checks = append(checks, node.Checked("file "+f.Path, err, "%s can be read", f.Source))
		}
		if failure := recorded[f.Path].OnChangeError; failure != "" {
			checks = append(checks, node.Checked("on_change of "+f.Path, errors.New(failure), ""))
		}
	}
	return checks
}
