package safepath

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nodeagent/internal/problem"
)

// Each case starts with etc, which is root's, and data, which is user 1001's.
func TestOpenDir(t *testing.T) {
	for _, c := range []struct {
		name, setup, path string
		// real is where it ends up, or with fails the path that the error names.
		real  string
		fails error
	}{
		{"new directories in a service's volume", "", "data/conf/d", "data/conf/d", nil},
		{"root's directory in a service's volume", "mkdir data/conf", "data/conf", "data/conf", nil},
		{"root's link", "ln -s $PWD/data l", "l/conf", "data/conf", nil},
		{"root's links in a chain", "ln -s ../m etc/l; ln -s etc m", "etc/l", "etc", nil},
		{"root's link in a shared directory", "mkdir -m 1777 tmp; ln -s ../etc tmp/l", "tmp/l", "etc", nil},
		{"a user's link to their own directory", "mkdir -p data/v2/conf; ln -s $PWD/data/v2 data/l; give data/l data/v2 data/v2/conf", "data/l/conf", "data/v2/conf", nil},
		{"a planted link", "ln -s ../etc data/l; give data/l", "data/l/new", "etc/new", problem.ErrRefused},
		{"a planted link in a shared directory", "mkdir -m 1777 tmp; ln -s ../etc tmp/l; give tmp/l", "tmp/l", "etc", problem.ErrRefused},
		{"a planted link to another user", "mkdir other; chown 1002 other; ln -s ../other data/l; give data/l", "data/l", "other", problem.ErrRefused},
		{"a planted link to root's link", "ln -s etc m; ln -s ../m data/l; give data/l", "data/l", "etc", problem.ErrRefused},
		{"root's link to a planted link", "ln -s data/l m; ln -s ../etc data/l; give data/l", "m", "etc", problem.ErrRefused},
		{"a planted link to nothing", "ln -s ../etc/new/d data/l; give data/l", "data/l", "etc/new/d", problem.ErrRefused},
		{"root's link that a user could have renamed", "mkdir data/d; ln -s ../../etc data/d/l", "data/d/l", "etc", problem.ErrRefused},
		{"root's directory below a user's link", "mkdir data/conf; ln -s . data/l; give data/l", "data/l/conf", "data/conf", problem.ErrRefused},
		{"a new directory below a user's link", "ln -s . data/l; give data/l", "data/l/new", "data/new", problem.ErrRefused},
		{"a dangling link", "ln -s etc/new l", "l", "etc/new", fs.ErrNotExist},
		{"a loop", "ln -s l l", "l", "l", unix.ELOOP},
		{"a pipe", "mkfifo data/p", "data/p", "data/p", unix.ENOTDIR},
	} {
		t.Run(c.name, func(t *testing.T) {
			top := t.TempDir() + "/"
			setup := exec.CommandContext(t.Context(), "sh", "-ec", `give() { chown -h 1001 "$@"; }; mkdir etc data; give data; `+c.setup)
			setup.Dir = top
			if output, err := setup.CombinedOutput(); err != nil {
				t.Fatalf("this test needs root: %v: %s", err, output)
			}
			for range 2 {
				dir, err := OpenDir(top+c.path, true)
				switch {
				case !errors.Is(err, c.fails):
					t.Fatalf("got %v, want %v", err, c.fails)
				case err != nil && !strings.Contains(err.Error(), top+c.real):
					t.Fatalf("%q does not name %s", err, c.real)
				case err == nil && dir.Name() != top+c.real:
					t.Fatalf("opened %s, want %s", dir.Name(), c.real)
				}
				dir.Close()
			}
			if _, err := os.Lstat(top + "etc/new"); err == nil {
				t.Error("it made etc/new")
			}
		})
	}
}

func TestOpenDirMakesNothingUnasked(t *testing.T) {
	if _, err := OpenDir(t.TempDir()+"/new", false); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
}
