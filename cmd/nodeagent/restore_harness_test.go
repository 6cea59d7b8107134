package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

// A rescue is a database with a backup, and a workstation to restore it from.
type rescue struct {
	*database
	set         string
	workstation *node
}

func newRescue(t *testing.T) *rescue {
	d := newDatabase(t, "")
	r := &rescue{database: d, set: d.backUp("monday"), workstation: &node{cloud: d.cloud, fatalf: d.fatalf}}
	r.workstation.boot(sim.MachineOptions{})
	d.sh("echo tuesday | tee /srv/data/state >/srv/wal/state")
	return r
}

var restoreLine = []string{"AWS_REGION=" + sim.Region, "AWS_ACCESS_KEY_ID=" + sim.OperatorKey, "AWS_SECRET_ACCESS_KEY=x", "nodeagent", "restore", "db-00"}

// restore does not wait for the lock of one that was killed.
func (r *rescue) restore(args ...string) *sim.Process {
	if slices.Contains(args, "--yes") {
		args = append(args, "--force-unlock")
	}
	return r.workstation.start(slices.Concat(restoreLine, args)...)
}

func (r *rescue) restoreLatest() *sim.Process { return r.restore("--set=latest", "--yes") }

// selectable returns the volumes that an agent could find by their tags.
func (r *rescue) selectable() (found []*sim.Volume) {
	all := r.cloud.Volumes()
	r.cloud.With(func() {
		for _, v := range all {
			if v.Tags["Name"] != "" && v.Tags["nodeagent:retired"] == "" && v.Tags["nodeagent:pending"] == "" {
				found = append(found, v)
			}
		}
	})
	return found
}

func (r *rescue) restored() []*sim.Volume {
	return slices.DeleteFunc(r.cloud.Volumes(), func(v *sim.Volume) bool { return v.Snapshot == "" })
}

// replaceWithoutMachines has each new instance take the volumes, once they are free, and go into service.
func (r *rescue) replaceWithoutMachines() {
	r.cloud.With(func() {
		r.group.Boot = func(instance *sim.Instance) {
			for i, v := range r.selectable() {
				_ = r.cloud.Attach(v, instance, "/dev/sd"+string(rune('f'+i))) // with no machine, nothing can fail
			}
			r.cloud.With(func() { instance.State = "InService" })
		}
	})
}

// bootReplacement waits for the instance to be ended, and returns what its replacement finds on the volumes.
func (r *rescue) bootReplacement() string {
	r.until("the instance to be ended", func() (ended bool) {
		r.cloud.With(func() { ended = strings.HasPrefix(r.State, "Terminat") })
		return ended
	})
	r.replace(sim.MachineOptions{})
	r.configure(r.config)
	r.run(0)
	return strings.Join(strings.Fields(r.sh("cat /srv/data/state /srv/wal/state")), " ")
}

// forbidMixes fails the test if, after any call, the volumes of two restores could be selected together.
func (r *rescue) forbidMixes(t *testing.T) {
	r.cloud.With(func() {
		r.cloud.Intercept = func(action string, _ bool) bool {
			runs, found := map[string]bool{}, r.selectable()
			r.cloud.With(func() {
				for _, v := range found {
					runs[v.Tags["nodeagent:restore"]] = true
				}
			})
			if len(runs) > 1 || len(found) > 2 {
				t.Errorf("at %s, an instance could select %d volumes, of the restores %v", action, len(found), runs)
			}
			return false
		}
	})
}

func (r *rescue) fingerprint() string {
	hash := sha256.New()
	for _, v := range r.volumes {
		_, err := io.Copy(hash, io.NewSectionReader(v.Image, 0, v.Size))
		r.check(err)
	}
	return string(hash.Sum(nil))
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// answer runs a restore at a terminal, and types a line.
func (r *rescue) answer(line string) *sim.Process {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	r.check(err)
	defer keyboard.Close()
	r.check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	r.check(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	r.check(err)
	defer terminal.Close()
	p, err := r.workstation.Start(sim.Command{Args: append(slices.Clone(restoreLine), "--set=latest"), Stdin: terminal})
	r.check(err)
	_, err = fmt.Fprintln(keyboard, line)
	r.check(err)
	r.wait(p)
	return p
}
