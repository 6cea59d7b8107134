package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"nodeagent/agent/config"
	"nodeagent/hooks"
)

// refreshWait bounds fetching again what the node already has.
const refreshWait = 10 * time.Second

func (b *boot) writeFiles(ctx context.Context) error {
	if len(b.config.Files) == 0 {
		return nil
	}
	b.journal.enter("files")
	for _, f := range b.config.Files {
		if err := b.writeFile(ctx, f); err != nil {
			return fmt.Errorf("write %s: %w", f.Path, err)
		}
	}
	return nil
}

func (b *boot) writeFile(ctx context.Context, f config.File) error {
	if _, _, err := f.Owner.Lookup(); err != nil {
		b.log.Warnf("%v; %s gets the owner %s once it exists", err, f.Path, f.Owner)
		b.lateFiles = append(b.lateFiles, f)
	}
	if upToDate(f) {
		return nil
	}
	if b.leftToHook(f) {
		b.log.Infof("keeping %s as %s left it; --rerun-hooks writes it afresh", f.Path, hooks.Configure)
		return nil
	}
	b.log.Infof("write %s", f.Path)
	if f.Source == "" {
		return replaceFile(f, strings.NewReader(f.Content))
	}
	ctx, cancel := b.bounded(ctx)
	defer cancel()
	// A reboot must work while S3 is down.
	_, statErr := os.Stat(f.Path)
	_, hooksDue := b.hooksDue()
	mayKeep := statErr == nil && !hooksDue && !b.verdictOwed()
	if mayKeep {
		ctx, cancel = context.WithTimeout(ctx, refreshWait)
		defer cancel()
	}
	err := b.download(ctx, f.Source, func(body io.Reader) error { return replaceFile(f, body) })
	if err != nil && mayKeep && !errors.Is(ctx.Err(), context.Canceled) {
		b.log.Warnf("keeping %s as it is: %v", f.Path, err)
		return nil
	}
	return err
}

// leftToHook keeps a retry or a reboot, which skip configure, from undoing its edits.
func (b *boot) leftToHook(f config.File) bool {
	configure, _ := b.hooksDue()
	return !configure && slices.Contains(b.saved.EditedFiles, f.Path) && versionOf(f.Path) != fileVersion{}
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

func (b *boot) fileVersions() map[string]fileVersion {
	versions := map[string]fileVersion{}
	for _, f := range b.config.Files {
		versions[f.Path] = versionOf(f.Path)
	}
	return versions
}

func (b *boot) editedSince(before map[string]fileVersion) (paths []string) {
	for _, f := range b.config.Files {
		if versionOf(f.Path) != before[f.Path] {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

func upToDate(f config.File) bool {
	var stat unix.Stat_t
	if f.Source != "" || unix.Lstat(f.Path, &stat) != nil || stat.Mode != unix.S_IFREG|f.Mode || stat.Size != int64(len(f.Content)) {
		return false
	}
	uid, gid, _ := f.Owner.Lookup() // an owner that does not exist yet is not applied either
	content, err := os.ReadFile(f.Path)
	return err == nil && string(content) == f.Content && (uid < 0 || uid == int(stat.Uid)) && (gid < 0 || gid == int(stat.Gid))
}

// replaceFile never lets the content be seen in part, or with a wider mode than its own.
func replaceFile(f config.File, content io.Reader) error {
	dir := filepath.Dir(f.Path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	removeLeftovers(f.Path)
	pending, err := renameio.TempFile(dir, f.Path)
	if err != nil {
		return err
	}
	defer pending.Cleanup()
	if _, err := io.Copy(pending, content); err != nil {
		return err
	}
	if err := setOwnerAndMode(pending.File, f); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// removeLeftovers clears what a killed run left of an atomic write. On a volume, it would make a
// new member look like a returning one.
func removeLeftovers(path string) {
	temporary := regexp.MustCompile(`^\.` + regexp.QuoteMeta(filepath.Base(path)) + `\d{15,19}$`)
	entries, _ := os.ReadDir(filepath.Dir(path)) // the write that follows reports a bad directory
	for _, entry := range entries {
		if temporary.MatchString(entry.Name()) {
			_ = os.Remove(filepath.Join(filepath.Dir(path), entry.Name()))
		}
	}
}

// setOwnerAndMode sets the mode last, since chown clears the setuid bit.
func setOwnerAndMode(file *os.File, f config.File) error {
	uid, gid, _ := f.Owner.Lookup() // -1 while it does not exist
	if err := file.Chown(uid, gid); err != nil {
		return err
	}
	return unix.Fchmod(int(file.Fd()), f.Mode)
}

func (b *boot) ownLateFiles() error {
	for _, f := range b.lateFiles {
		if _, _, err := f.Owner.Lookup(); err != nil {
			b.log.Warnf("%v, so %s stays root's", err, f.Path)
			continue
		}
		file, err := os.OpenFile(f.Path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue // the hook has used it up
		} else if err != nil {
			return err
		}
		if err := errors.Join(setOwnerAndMode(file, f), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
