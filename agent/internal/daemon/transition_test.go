package daemon

import (
	"testing"

	"nodeagent/agent/internal/lifecycle"
)

func TestEveryTransition(t *testing.T) {
	type result struct {
		stage
		task
	}
	back, leave, let := result{serving, resume}, result{draining, drain}, result{releasing, release}
	// What is not listed changes nothing.
	table := map[stage]map[event]result{
		standby:   {inService: back, spotNotice: leave, terminated: leave, terminatedInPool: let},
		serving:   {warmPool: leave, spotNotice: leave, terminated: leave, terminatedInPool: leave},
		draining:  {taskEnded: {drained, noTask}, actionCompleted: {released, noTask}},
		drained:   {inService: back, warmPool: {parking, park}, terminated: let, terminatedInPool: let},
		parking:   {inService: back, terminated: let, terminatedInPool: let, taskEnded: {parked, noTask}},
		parked:    {inService: back, terminated: let, terminatedInPool: let},
		releasing: {inService: back, taskEnded: {released, noTask}},
		released:  {inService: back},
	}
	for from := standby; from <= released; from++ {
		for e := unclear; e <= actionCompleted; e++ {
			want, listed := table[from][e]
			if !listed {
				want = result{from, noTask}
			}
			if to, next := transition(from, e); (result{to, next}) != want {
				t.Errorf("stage %d with event %d gives stage %d and task %d, want %v", from, e, to, next, want)
			}
		}
	}
}

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		target         lifecycle.Target
		spot, bothRead bool
		want           event
	}{
		{"InService", false, true, inService},
		{"InService", false, false, unclear},
		{"InService", true, true, spotNotice},
		{"", true, false, spotNotice},
		{"", false, true, unclear},
		{"Standby", false, true, unclear},
		{"Terminated", true, true, terminated},
		{"Warmed:Terminated", false, true, terminatedInPool},
		{"Warmed:Stopped", true, true, warmPool},
	} {
		if got := classify(c.target, c.spot, c.bothRead); got != c.want {
			t.Errorf("%+v gives %d", c, got)
		}
	}
}
