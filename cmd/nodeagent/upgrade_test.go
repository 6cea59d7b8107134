//go:build upgrade

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

func init() {
	// released COMMIT PATH installs that release's binary.
	verbs["released"] = func(s *stage, args []string) { s.installBinary(args[0], args[1]) }
}

func (n *node) installBinary(release, path string) {
	dirs := strings.Fields(os.Getenv("RELEASE_DIRS"))
	i := slices.IndexFunc(dirs, func(dir string) bool { return strings.HasSuffix(dir, release) })
	if i < 0 {
		n.fatalf("RELEASE_DIRS has no %s; run this test with `make test-upgrade`, which builds the releases", release)
	}
	binary, err := os.ReadFile(filepath.Join(dirs[i], "bin", "nodeagent"))
	n.check(err)
	n.write(path, string(binary))
}

func TestUpgradeScripts(t *testing.T) { runScripts(t, "testdata/upgrade") }

// installRelease gives a workstation the first release that had restore, and returns a way to run it.
func (n *node) installRelease() func(arguments string) *sim.Process {
	n.installBinary("54e11e6", "/srv/released")
	return func(arguments string) *sim.Process {
		return n.start(slices.Concat(operator, []string{"/srv/released", "restore", "--yes"}, strings.Fields(arguments))...)
	}
}

func TestUpgradeLeavesSetsThatTheLastReleaseRestores(t *testing.T) {
	r := newRescue(t)
	p := r.workstation.installRelease()("db-00 --set latest")
	if got := r.bootReplacement(); got != "monday monday" {
		t.Errorf("the volumes hold %q", got)
	}
	r.exits(0, p)
}

func TestUpgradeResumesARestoreLeftAtEachChange(t *testing.T) {
	t.Parallel()
	for _, shape := range []struct {
		groups  string
		volumes []string
	}{{"db-00", []string{"data", "wal"}}, {"db-00 db-01", []string{"data"}}} {
		t.Run(shape.groups, func(t *testing.T) {
			e := newEstate(t)
			var nodes []*scriptedNode
			for i := range strings.Fields(shape.groups) {
				nodes = append(nodes, e.addNode("db", fmt.Sprintf("%02d", i), shape.volumes...))
			}
			sets, released, arguments := e.addSets(nodes, 0, 0), e.installRelease(), shape.groups+" --set latest"
			nth := 1
			// It is stopped before each change, and so after each but the last, which finishes it.
			for ; e.interrupt(func() *sim.Process { return released(arguments) }, isChange, nth+1, false); nth++ {
				e.restores(arguments)
				e.wantOn(nodes, sets...)
				if made, ended := e.cloud.Count("CreateVolume"), e.cloud.Count("TerminateInstanceInAutoScalingGroup"); made != 2*nth || ended != len(nodes)*nth {
					t.Fatalf("stopped after change %d: %d new volumes and %d terminations in all", nth, made, ended)
				}
			}
			if nth < 8 {
				t.Errorf("it made only %d changes", nth)
			}
		})
	}
}
