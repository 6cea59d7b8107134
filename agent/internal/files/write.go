package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
)

// A writer brings files in line with their sources. Its user holds the hooks lock.
type writer struct {
	node.Node
	read func(context.Context, config.File, func(io.Reader) error) error
	// keepsAttributes picks the files whose present owner and mode outrank the config's.
	keepsAttributes func(config.File) bool
	// owesOnChange means that a service may be running on the old content.
	owesOnChange bool
}

// A diskError is this machine's failure. Unlike a source's, it is never a reason to make do with the old file.
type diskError struct{ error }

func (e diskError) Unwrap() error { return e.error }

func onDisk(err error) error {
	if err == nil {
		return nil
	}
	return diskError{err}
}

// bySource puts the files that share a source together.
func bySource(files []config.File) (sets [][]config.File) {
	for _, f := range files {
		if i := slices.IndexFunc(sets, func(set []config.File) bool { return f.Source != "" && set[0].Source == f.Source }); i >= 0 {
			sets[i] = append(sets[i], f)
		} else {
			sets = append(sets, []config.File{f})
		}
	}
	return sets
}

// write replaces no file until all are on disk, so that a certificate never changes without its key.
func (w writer) write(ctx context.Context, files []config.File) error {
	var places []place
	for _, f := range files {
		p, err := openPlace(f.Path, true)
		if err != nil {
			return fmt.Errorf("write %s: %w", f.Path, onDisk(err))
		}
		defer p.close()
		places = append(places, p)
	}
	// All go first, since a pending file of key1 looks like a leftover of key.
	removeLeftovers := sync.OnceFunc(func() {
		for _, p := range places {
			p.removeLeftovers()
		}
	})
	pending := make([]*renameio.PendingFile, len(files))
	var changed []config.File
	for i, f := range files {
		p, want := places[i], w.attributesFor(places[i], f)
		err := w.read(ctx, f, func(content io.Reader) error {
			return onDisk(p.compare(want, content, func(content io.Reader) (err error) {
				removeLeftovers()
				pending[i], err = p.stage(want, content)
				return err
			}))
		})
		if err != nil {
			return fmt.Errorf("write %s: %w", f.Path, err)
		}
		if pending[i] == nil {
			continue
		}
		defer pending[i].Cleanup()
		if w.owesOnChange && f.OnChange != "" && !p.holds(pending[i]) {
			changed = append(changed, f)
		}
	}
	before := entries(w.Node)
	if err := w.oweOnChange(changed); err != nil {
		return fmt.Errorf("write %s: %w", changed[0].Path, onDisk(err))
	}
	undo := make([]func() error, len(files))
	for i, f := range files {
		if pending[i] == nil {
			continue
		}
		w.Log.Infof("write %s", f.Path)
		forgetEdit(w.Node, f)
		if file, stat, err := places[i].open(); err == nil {
			defer file.Close()
			undo[i] = func() error { return places[i].replace(attributesIn(stat), file) }
		}
		if err := pending[i].CloseAtomicallyReplace(); err != nil {
			// As with an immutable file, or a mount point. The others go back, or a certificate would lack its key.
			unchanged := slices.Clone(files[i:])
			for j := range i {
				if undo[j] != nil && undo[j]() == nil {
					unchanged = append(unchanged, files[j])
				}
			}
			updateRecord(w.Node, unchanged, func(f config.File, e *entry) { e.Changed = before[f.Path].Changed })
			return fmt.Errorf("write %s: %w", f.Path, onDisk(withoutPath(err)))
		}
	}
	return nil
}

func (w writer) attributesFor(p place, f config.File) attributes {
	if present, ok := p.attributes(); ok && w.keepsAttributes(f) {
		return present
	}
	return attributesOf(f)
}

// oweOnChange comes before the write, so that a crash can only cost a reload too many.
func (w writer) oweOnChange(files []config.File) error {
	if len(files) == 0 {
		return nil
	}
	now := time.Now()
	updateRecord(w.Node, files, func(_ config.File, e *entry) { e.Changed = now })
	if !entries(w.Node)[files[0].Path].Changed.Equal(now) {
		return errors.New("it cannot be recorded that on_change is owed")
	}
	return nil
}
