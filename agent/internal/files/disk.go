package files

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"nodeagent/agent/config"
	"nodeagent/internal/problem"
	"nodeagent/internal/safepath"
)

// A place is a file's name in a directory that is held open, so that no link planted since can redirect it.
type place struct {
	dir  *os.File
	name string
}

func openPlace(path string, create bool) (place, error) {
	dir, err := safepath.OpenDir(filepath.Dir(path), create)
	return place{dir, filepath.Base(path)}, err
}

func (p place) close() { p.dir.Close() }

// dirPath leads to the open directory, whatever has become of its name.
func (p place) dirPath() string { return fmt.Sprintf("/proc/self/fd/%d", p.dir.Fd()) }
func (p place) path() string    { return p.dirPath() + "/" + p.name }

// open returns only a regular file, and follows no link.
func (p place) open() (*os.File, *syscall.Stat_t, error) {
	file, err := os.OpenFile(p.path(), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, withoutPath(err)
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, nil, withoutPath(err)
	}
	return file, info.Sys().(*syscall.Stat_t), nil
}

// openPath is open for a file that is only read.
func openPath(path string) (*os.File, *syscall.Stat_t, error) {
	p, err := openPlace(path, false)
	if err != nil {
		return nil, nil, err
	}
	defer p.close()
	return p.open()
}

// withoutPath drops a path below /proc, which tells a reader nothing. Callers name the real one.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	} else if failure, ok := errors.AsType[*os.LinkError](err); ok {
		return failure.Err
	}
	return err
}

// attributes are a file's owner and mode, as they can be applied now.
type attributes struct {
	// uid and gid are -1 where they stay as they are.
	uid, gid int
	mode     uint32
}

func attributesOf(f config.File) attributes {
	uid, gid, err := f.Owner.Lookup()
	if err != nil {
		// Until its owner exists the file is root's, and must not run as root.
		return attributes{-1, -1, f.Mode &^ (unix.S_ISUID | unix.S_ISGID)}
	}
	return attributes{uid, gid, f.Mode}
}

func attributesIn(stat *syscall.Stat_t) attributes {
	return attributes{int(stat.Uid), int(stat.Gid), uint32(stat.Mode) & 0o7777} //nolint:unconvert // it is narrower on macOS
}

// attributes returns those that the file has now. A link's are another file's, and so are not given.
func (p place) attributes() (_ attributes, ok bool) {
	file, stat, err := p.open()
	if err != nil {
		return attributes{}, false
	}
	file.Close()
	return attributesIn(stat), stat.Nlink == 1
}

func (a attributes) match(stat *syscall.Stat_t) bool {
	return int(stat.Mode)&0o7777 == int(a.mode) && (a.uid < 0 || a.uid == int(stat.Uid)) && (a.gid < 0 || a.gid == int(stat.Gid))
}

// apply sets the mode last, since chown clears the setuid bit.
func (a attributes) apply(file *os.File) error {
	if err := file.Chown(a.uid, a.gid); err != nil {
		return withoutPath(err)
	}
	return unix.Fchmod(int(file.Fd()), a.mode)
}

// compare calls differs, with the whole content, unless the file already has that and these attributes.
// It reads the content once, and holds little of it in memory.
func (p place) compare(want attributes, content io.Reader, differs func(io.Reader) error) error {
	file, stat, err := p.open()
	if err != nil {
		return differs(content)
	}
	defer file.Close()
	if !want.match(stat) {
		return differs(content)
	}
	wanted, present := make([]byte, 64<<10), make([]byte, 64<<10)
	for same := int64(0); ; {
		n, err := content.Read(wanted)
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		m, _ := file.ReadAt(present[:n], same) // what cannot be read differs
		if !bytes.Equal(wanted[:n], present[:m]) || ended && same+int64(n) != stat.Size {
			return differs(io.MultiReader(io.NewSectionReader(file, 0, same), bytes.NewReader(wanted[:n]), content))
		}
		if ended {
			return nil
		}
		same += int64(n)
	}
}

// holds reports whether the file has this content, whatever its attributes.
func (p place) holds(content io.ReaderAt) bool {
	present, _ := p.attributes()
	return p.compare(present, io.NewSectionReader(content, 0, math.MaxInt64), func(io.Reader) error { return fs.ErrInvalid }) == nil
}

// stage never lets the content be seen in part, or with a wider mode than its own. Only a rename is left to do.
func (p place) stage(want attributes, content io.Reader) (*renameio.PendingFile, error) {
	pending, err := renameio.TempFile(p.dirPath(), p.path())
	if err != nil {
		return nil, withoutPath(err)
	}
	if _, err = io.Copy(pending, content); err == nil {
		err = cmp.Or(want.apply(pending.File), pending.Sync())
	}
	if err != nil {
		_ = pending.Cleanup() // the next write removes what this leaves
		return nil, withoutPath(err)
	}
	return pending, nil
}

func (p place) replace(want attributes, content io.Reader) error {
	p.removeLeftovers()
	pending, err := p.stage(want, content)
	if err != nil {
		return err
	}
	defer pending.Cleanup()
	return withoutPath(pending.CloseAtomicallyReplace())
}

// removeLeftovers clears what a killed run left of an atomic write. On a volume, it would make a
// new member look like a returning one.
func (p place) removeLeftovers() {
	temporary := regexp.MustCompile(`^\.` + regexp.QuoteMeta(p.name) + `\d{15,19}$`)
	entries, _ := os.ReadDir(p.dirPath()) // the write that follows reports a bad directory
	for _, entry := range entries {
		if temporary.MatchString(entry.Name()) {
			_ = os.Remove(p.dirPath() + "/" + entry.Name())
		}
	}
}

// applyOwner changes a file in place. It is no error if a hook has used the file up.
func applyOwner(f config.File) error {
	file, stat, err := openPath(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if errors.Is(err, unix.ELOOP) || err == nil && stat.Nlink > 1 {
		err = problem.Refused("it has become a link, and the file behind that may not be meant for %s", f.Owner).
			WithRemedy("remove the link, or give the real path in `files`")
	}
	if file != nil {
		defer file.Close()
	}
	if err != nil {
		return err
	}
	return attributesOf(f).apply(file)
}

// Publish puts text in a file that anyone may read, unless it is there already.
func Publish(path string, text []byte) error {
	p, err := openPlace(path, true)
	if err != nil {
		return err
	}
	defer p.close()
	want := attributes{-1, -1, 0o644}
	return p.compare(want, bytes.NewReader(text), func(content io.Reader) error { return p.replace(want, content) })
}
