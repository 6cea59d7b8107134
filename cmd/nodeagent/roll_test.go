package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nodeagent/cmd/ec2sim/sim"
)

// A workstation has three groups to roll, whose instances have no machines.
type workstation struct {
	*node
	groups []*sim.Group
	// launches gets each replacement, still in Pending:Wait.
	launches chan *sim.Instance
}

func newWorkstation(t *testing.T) *workstation {
	t.Parallel()
	f := &workstation{node: newNode(t), launches: make(chan *sim.Instance, 10)}
	for _, g := range []*sim.Group{{Name: "a"}, {Name: "b", Version: "$Default"}, {Name: "c", Version: "1"}} {
		g.LaunchHook, g.Boot = "launch", func(i *sim.Instance) { f.launches <- i }
		f.groups = append(f.groups, f.cloud.AddGroup(g))
		f.admit(f.cloud.Launch(g))
	}
	return f
}

func (f *workstation) admit(i *sim.Instance) { f.cloud.With(func() { i.State = "InService" }) }

func (f *workstation) roll(args ...string) *sim.Process {
	return f.start(slices.Concat(operator, []string{"nodeagent", "roll", "--output=json", "--config=/nonesuch", "--soak=0"}, args)...)
}

// replacement waits for the next launch, which must be in the named group.
func (f *workstation) replacement(group string) *sim.Instance {
	f.until("a launch", func() bool { return len(f.launches) > 0 })
	instance := <-f.launches
	if instance.Group.Name != group {
		f.fatalf("the launch is in %s, want %s", instance.Group.Name, group)
	}
	return instance
}

func (f *workstation) ends(p *sim.Process, code, terminations int, results ...string) (log string) {
	log = f.exits(code, p)
	var report struct{ Nodes []struct{ Result string } }
	if p.Stdout() != "" {
		f.check(json.Unmarshal([]byte(p.Stdout()), &report))
	}
	var got []string
	for _, node := range report.Nodes {
		got = append(got, node.Result)
	}
	if diff := cmp.Diff(results, got); diff != "" {
		f.fatalf("the results differ (-want +got):\n%s%s", diff, log)
	}
	if got := f.cloud.Count("TerminateInstanceInAutoScalingGroup"); got != terminations {
		f.fatalf("%d terminations, want %d:\n%s", got, terminations, log)
	}
	return log
}

func TestRollReplacesOnlyWhatIsOutOfDate(t *testing.T) {
	f := newWorkstation(t)
	f.cloud.With(func() {
		for _, g := range f.groups {
			g.LatestVersion = 3
		}
	})
	f.ends(f.roll("a", "b", "c", "--dry-run"), 0, 0, "to-replace", "up-to-date", "up-to-date")
	f.cloud.With(func() { f.groups[1].DefaultVersion = 2 })

	p := f.roll("a", "b", "c")
	first := f.replacement("a")
	f.until("progress", func() bool { return strings.Contains(p.Stderr(), first.ID+" is Pending:Wait") })
	if len(f.launches) > 0 {
		t.Fatal("it went on before the first replacement was InService")
	}
	f.admit(first)
	f.admit(f.replacement("b"))
	f.ends(p, 0, 2, "replaced", "replaced", "up-to-date")
	f.ends(f.roll("a", "b", "c"), 0, 2, "up-to-date", "up-to-date", "up-to-date")
}

func TestRollStopsAtATimeoutAndResumes(t *testing.T) {
	f := newWorkstation(t)
	f.cloud.With(func() { f.groups[0].LatestVersion, f.groups[2].Version = 2, "2" })
	f.ends(f.roll("a", "b", "c", "--timeout=3s"), 4, 1, "failed", "up-to-date", "to-replace")
	slow := f.replacement("a")

	p := f.roll("c", "b", "a")
	f.until("the wait for a whole cluster", func() bool { return strings.Contains(p.Stderr(), "a to have one healthy InService instance") })
	f.admit(slow)
	f.admit(f.replacement("c"))
	f.ends(p, 0, 2, "replaced", "up-to-date", "up-to-date")
}

func TestRollStopsWhenAReplacementIsAbandoned(t *testing.T) {
	f := newWorkstation(t)
	p := f.roll("a", "b", "c", "--all")
	doomed := f.replacement("a")
	f.until("the replacement to be seen", func() bool { return strings.Contains(p.Stderr(), doomed.ID) })
	f.cloud.Terminate(doomed)
	if log := f.ends(p, 1, 1, "failed", "to-replace", "to-replace"); !strings.Contains(log, "terminated before it came into service") {
		t.Errorf("it does not say why:\n%s", log)
	}
}

func TestRollWarnsOfAReplacementThatIsOutOfDate(t *testing.T) {
	f := newWorkstation(t)
	p := f.roll("a", "--all")
	replacement := f.replacement("a")
	f.cloud.With(func() { f.groups[0].Version = "2" })
	f.admit(replacement)
	if log := f.ends(p, 0, 1, "replaced"); !strings.Contains(log, replacement.ID+" is out of date too") {
		t.Errorf("it gives no warning:\n%s", log)
	}
}

func TestRollWaitsForANodeThatFailsMeanwhile(t *testing.T) {
	f := newWorkstation(t)
	p := f.roll("a", "b", "c", "--all", "--timeout=8s")
	first := f.replacement("a")
	f.cloud.Terminate(f.cloud.Members(f.groups[2])[0])
	f.admit(first)
	f.ends(p, 4, 1, "replaced", "to-replace", "up-to-date")
}

func TestRollTerminatesOnceDespiteALostReply(t *testing.T) {
	f := newWorkstation(t)
	f.cloud.With(func() { f.cloud.Faults["TerminateInstanceInAutoScalingGroup"] = []sim.Fault{{Lost: true}} })
	p := f.roll("b", "--all")
	replacement := f.replacement("b")
	f.admit(replacement)
	f.ends(p, 0, 1, "replaced")
	if !slices.Equal(f.cloud.Members(f.groups[1]), []*sim.Instance{replacement}) {
		t.Error("the replacement is not the group's one instance")
	}
}

func TestRollRejectsAnUnknownGroupFirst(t *testing.T) {
	f := newWorkstation(t)
	if log := f.ends(f.roll("a", "typo", "--all"), 2, 0); !strings.Contains(log, `"typo"`) {
		t.Errorf("it does not name the group:\n%s", log)
	}
}

func TestRollChecksThatAReplacementCanComeAndIsGated(t *testing.T) {
	f := newWorkstation(t)
	f.cloud.With(func() { f.groups[0].LaunchHook, f.groups[2].Suspended = "", []string{"Launch"} })
	if log := f.ends(f.roll("a", "b", "c", "--all"), 1, 0); !strings.Contains(log, "c has its Launch process suspended") {
		t.Errorf("it does not say why:\n%s", log)
	}
	if log := f.ends(f.roll("a", "b", "--all", "--dry-run"), 0, 0, "to-replace", "to-replace"); strings.Count(log, "has no launch hook") != 1 {
		t.Errorf("want one warning:\n%s", log)
	}
}
