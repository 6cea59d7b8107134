// Package files writes the config's files: from its own text, S3, Parameter Store or Secrets Manager.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/hooks"
	"nodeagent/volumes"
)

// RefreshTimeout bounds fetching again what the node already has.
const RefreshTimeout = 10 * time.Second

// Feature leaves alone a file that is as it should be.
var Feature = node.Feature{Ready: ready, Launch: writeAll, Plan: plan, Check: check, Policy: policy}

func writeAll(ctx context.Context, l node.Launch) error {
	// The copies that a node may keep share one short timeout, or an outage would cost it once for each.
	refreshing, cancel := context.WithTimeout(ctx, RefreshTimeout)
	defer cancel()
	for _, f := range l.Config.Files {
		l.Journal.Enter("files")
		if _, _, err := f.Owner.Lookup(); err != nil {
			l.Log.Warnf("%v; %s gets the owner %s once it exists", err, f.Path, f.Owner)
		}
		if leftToHook(l.Node, l.Due, f) {
			l.Log.Infof("keeping %s as %s left it; --rerun-hooks writes it afresh", f.Path, hooks.Configure)
			continue
		}
		var err error
		if mayKeep(l.Due, f) {
			err = write(refreshing, l, f)
		} else {
			err = write(ctx, l, f)
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", f.Path, err)
		}
	}
	return nil
}

func write(ctx context.Context, l node.Launch, f config.File) error {
	p, err := openPlace(f.Path, true)
	if err != nil {
		return err
	}
	defer p.close()
	want := attributesOf(f)
	return refresh(ctx, l.Node, l.Due, f, func(content io.Reader) error {
		return p.compare(want, content, func(content io.Reader) error {
			l.Log.Infof("write %s", f.Path)
			return p.replace(want, content)
		})
	})
}

// mayKeep is true of a copy that a launched node already has: a reboot must work while AWS is down.
func mayKeep(due node.Due, f config.File) bool {
	return f.Source != "" && !due.Launch && versionOf(f.Path) != fileVersion{}
}

// refresh is fetch, with a failure only a warning if the present copy may be kept.
func refresh(ctx context.Context, n node.Node, due node.Due, f config.File, use func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	err := fetch(ctx, n, f, use)
	if err != nil && mayKeep(due, f) && !errors.Is(ctx.Err(), context.Canceled) {
		n.Log.Warnf("keeping %s as it is: %v", f.Path, err)
		return nil
	}
	return err
}

// leftToHook keeps a retry or a reboot, which skip configure, from undoing its edits.
func leftToHook(n node.Node, due node.Due, f config.File) bool {
	return !due.Configure && slices.Contains(n.Records.State().EditedFiles, f.Path) && versionOf(f.Path) != fileVersion{}
}

// A fileVersion changes with any change to a file. It is zero for one that is missing.
type fileVersion struct {
	inode   uint64
	changed unix.Timespec
}

func versionOf(path string) fileVersion {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat)
	return fileVersion{stat.Ino, stat.Ctim}
}

// Baseline is the files as they are before configure.
type Baseline struct {
	versions     map[string]fileVersion
	withoutOwner []config.File
}

// TakeBaseline looks at each of the node's files.
func TakeBaseline(n node.Node) Baseline {
	b := Baseline{versions: map[string]fileVersion{}}
	for _, f := range n.Config.Files {
		b.versions[f.Path] = versionOf(f.Path)
		if _, _, err := f.Owner.Lookup(); err != nil {
			b.withoutOwner = append(b.withoutOwner, f)
		}
	}
	return b
}

// Edited lists the files that have changed since.
func (b Baseline) Edited() (paths []string) {
	for path, version := range b.versions {
		if versionOf(path) != version {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// ApplyOwners gives files the owners that have been created since.
func (b Baseline) ApplyOwners(n node.Node) error {
	for _, f := range b.withoutOwner {
		if _, _, err := f.Owner.Lookup(); err != nil {
			n.Log.Warnf("%v, so %s stays root's", err, f.Path)
		} else if err := applyOwner(f); err != nil {
			return fmt.Errorf("give %s to %s: %w", f.Path, f.Owner, err)
		}
	}
	return nil
}

func plan(ctx context.Context, n node.Node, due node.Due) (steps []volumes.Step, err error) {
	for _, f := range n.Config.Files {
		if leftToHook(n, due, f) {
			continue
		}
		changes, err := wouldChange(ctx, n, due, f)
		if err != nil {
			return steps, fmt.Errorf("write %s: %w", f.Path, err)
		}
		if changes {
			steps = append(steps, volumes.Step{Action: "write", Detail: f.Path})
		}
	}
	return steps, nil
}

func wouldChange(ctx context.Context, n node.Node, due node.Due, f config.File) (changes bool, err error) {
	p, err := openPlace(f.Path, false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return true, canFetch(ctx, n, f)
	} else if err != nil {
		return false, err
	}
	defer p.close()
	err = refresh(ctx, n, due, f, func(content io.Reader) error {
		return p.compare(attributesOf(f), content, func(io.Reader) error {
			changes = true
			return nil
		})
	})
	return changes, err
}

func canFetch(ctx context.Context, n node.Node, f config.File) error {
	return fetch(ctx, n, f, func(io.Reader) error { return nil })
}

func ready(ctx context.Context, n node.Node) (string, error) {
	for _, f := range n.Config.Files {
		if err := canFetch(ctx, n, f); err != nil {
			return "the source of " + f.Path + " cannot be fetched", err
		}
	}
	return "", nil
}

func check(ctx context.Context, n node.Node) (checks []node.Check) {
	for _, f := range n.Config.Files {
		if f.Source != "" {
			ctx, cancel := node.CheckContext(ctx)
			checks = append(checks, node.Checked("file "+f.Path, canFetch(ctx, n, f), "%s can be read", f.Source))
			cancel()
		}
	}
	return checks
}
