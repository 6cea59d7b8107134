// Package safepath lets root walk a path that other users control parts of, without being led astray.
//
// A link is under a user's control if the user owns it, or owns a directory above it and so could
// have moved it there. Such a link may lead only to that user's own directories, as in systemd-tmpfiles.
// Unlike there, a real directory may have any owner: nodeagent itself makes root's directories and
// mount points inside a service's volume, and a user cannot move one of those in from elsewhere.
package safepath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nodeagent/internal/problem"
)

// maxLinks is the kernel's own limit for one path.
const maxLinks = 40

// OpenDir opens the directory at an absolute path. With create, it makes what is missing, but never
// the target of a link. Each step is taken from the descriptor of the one before, so the result
// stays safe for as long as the caller works through it and not by name. Its Name is the real path.
func OpenDir(path string, create bool) (*os.File, error) {
	if !filepath.IsAbs(path) {
		return nil, problem.New("%s is not an absolute path", path)
	}
	var w walk
	defer w.leave(0)
	if err := w.enter(unix.AT_FDCWD, "/", "/"); err != nil {
		return nil, err
	}
	names := split(path)
	for i, name := range names {
		// What root would make below a user's link is not that user's, and the next walk would refuse it.
		err := w.step(name, create && len(w.userLinks) == 0)
		if len(w.userLinks) > 0 && (err == nil && !w.ownedByLinkUsers() || errors.Is(err, fs.ErrNotExist)) {
			return nil, w.refusal(path, err, names[i+1:])
		}
		if err != nil {
			return nil, err
		}
	}
	last := w.top()
	w.dirs = w.dirs[:len(w.dirs)-1]
	return os.NewFile(uintptr(last.fd), last.path), nil
}

type directory struct {
	fd    int
	path  string
	owner uint32
}

// A userLink is a link that was followed, and a user who controls it.
type userLink struct {
	path string
	user uint32
}

type walk struct {
	// dirs runs from the root to where the walk stands.
	dirs      []directory
	links     int
	userLinks []userLink
	// missing is the path that the last failed step did not find.
	missing string
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

func (w *walk) top() directory { return w.dirs[len(w.dirs)-1] }

// leave closes all but the first depth directories.
func (w *walk) leave(depth int) {
	for _, dir := range w.dirs[depth:] {
		_ = unix.Close(dir.fd)
	}
	w.dirs = w.dirs[:depth]
}

func (w *walk) enter(parent int, name, path string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		_ = unix.Close(fd)
		return &os.PathError{Op: "stat", Path: path, Err: err}
	}
	w.dirs = append(w.dirs, directory{fd, path, stat.Uid})
	return nil
}

func (w *walk) step(name string, create bool) error {
	if name == ".." {
		w.leave(max(len(w.dirs)-1, 1))
		return nil
	}
	parent, path := w.top().fd, filepath.Join(w.top().path, name)
	err := w.enter(parent, name, path)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err := unix.Mkdirat(parent, name, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return &os.PathError{Op: "mkdir", Path: path, Err: err}
		}
		err = w.enter(parent, name, path)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		if target, owner, notLink := readLink(parent, name); notLink == nil {
			return w.follow(path, target, owner)
		}
	}
	w.missing = path
	return err
}

func (w *walk) follow(link, target string, owner uint32) error {
	w.links++
	if w.links > maxLinks {
		return &os.PathError{Op: "open", Path: link, Err: unix.ELOOP}
	}
	w.noteControl(link, owner)
	for _, dir := range w.dirs {
		w.noteControl(link, dir.owner)
	}
	if filepath.IsAbs(target) {
		w.leave(1)
	}
	names := split(target)
	for i, name := range names {
		err := w.step(name, false)
		if errors.Is(err, fs.ErrNotExist) {
			w.missing = filepath.Join(w.missing, filepath.Join(names[i+1:]...))
			return problem.New("%s is a dangling link to %s (%w)", link, target, fs.ErrNotExist).
				WithRemedy("create %s, or remove the link", w.missing)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) noteControl(link string, user uint32) {
	if user != 0 && int(user) != os.Geteuid() {
		w.userLinks = append(w.userLinks, userLink{link, user})
	}
}

func (w *walk) ownedByLinkUsers() bool {
	return !slices.ContainsFunc(w.userLinks, func(l userLink) bool { return l.user != w.top().owner })
}

// refusal explains a step that ended in another user's directory, or that failed to find one.
func (w *walk) refusal(path string, failure error, rest []string) error {
	reached, link := w.missing, w.userLinks[0]
	if failure == nil {
		reached = w.top().path
		link = w.userLinks[slices.IndexFunc(w.userLinks, func(l userLink) bool { return l.user != w.top().owner })]
	}
	return problem.Refused("user %d controls the link %s, and it leads to %s, which that user does not own", link.user, link.path, reached).
		WithRemedy("if the link is meant, configure the real path %s in place of %s, and otherwise remove the link",
			filepath.Join(reached, filepath.Join(rest...)), path)
}
