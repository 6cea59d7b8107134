package files

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

// Directories on the root disk that only root may enter.
const (
	// originalsDir holds what configure was given, of the fetched files that it then edited or removed.
	originalsDir = "original-files"
	// reserveDir holds the fetched files of an instance that is in reserve.
	reserveDir = "reserve-files"
)

func copyPath(n node.Node, dir string, f config.File) string {
	return filepath.Join(n.Records.Store.Dir, dir, fmt.Sprintf("%x", sha256.Sum256([]byte(f.Path))))
}

// saveCopy syncs the copy, and the directories that lead to it.
func saveCopy(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	p, err := openPlace(path, false)
	if err != nil {
		return err
	}
	defer p.close()
	return errors.Join(p.replace(attributes{-1, -1, 0o600}, content), p.dir.Sync(), state.SyncDir(filepath.Dir(filepath.Dir(path))))
}

// keepOriginals lets configure run again with nothing fetched. Only a node that publishes can be put in reserve.
func (b Baseline) keepOriginals(n node.Node) error {
	err, edited := os.RemoveAll(filepath.Join(n.Records.Store.Dir, originalsDir)), b.Edited()
	for _, f := range n.Config.Files {
		if c := b.versions[f.Path].content; n.Config.Health.Publish && f.Source != "" && slices.Contains(edited, f.Path) && c.exists && c.size <= maxValue {
			err = errors.Join(err, saveCopy(copyPath(n, originalsDir, f), strings.NewReader(c.start)))
		}
	}
	return err
}

// SaveCopies syncs the fetched files to the root disk, for putBack. The next instance may overwrite those
// on a volume, and the sources may hold the next release.
func SaveCopies(n node.Node) error {
	if err := RemoveCopies(n); err != nil {
		return err
	}
	for _, f := range n.Config.Files {
		if f.Source == "" {
			continue
		}
		file, _, err := openPath(copyPath(n, originalsDir, f))
		if errors.Is(err, fs.ErrNotExist) {
			file, _, err = openPath(f.Path)
		}
		if err == nil {
			err = saveCopy(copyPath(n, reserveDir, f), file)
			file.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("save a copy of %s: %w", f.Path, err)
		}
	}
	return nil
}

// putBack is the feature's Launch for an instance that comes out of reserve. It fetches nothing.
func putBack(ctx context.Context, l node.Launch) error {
	w := launchWriter(l.Node, l.Due)
	w.read = func(_ context.Context, f config.File, use func(io.Reader) error) error {
		if f.Source == "" {
			return use(strings.NewReader(f.Content))
		}
		saved, err := os.Open(copyPath(l.Node, reserveDir, f))
		if errors.Is(err, fs.ErrNotExist) {
			l.Log.Warnf("%s is not put back, since this instance did not have it at the handover", f.Path)
			return nil
		} else if err != nil {
			return err
		}
		defer saved.Close()
		return use(saved)
	}
	l.Journal.Enter("files")
	return w.write(ctx, l.Config.Files)
}

// RemoveCopies undoes SaveCopies.
func RemoveCopies(n node.Node) error {
	return os.RemoveAll(filepath.Join(n.Records.Store.Dir, reserveDir))
}
