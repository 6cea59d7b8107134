package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

// A surgeCourse is one way that a surge of one node can go.
type surgeCourse struct {
	name string
	// launching is what the new instance reports.
	launching string
	// oldDies ends the old instance once the capacity is 2.
	oldDies bool
	code    int
}

// A surgeUpset befalls a roll at one of its calls. With no signal, the reply is lost.
type surgeUpset struct {
	name string
	// done places it after the call's effect.
	done   bool
	signal syscall.Signal
}

// start runs a surge, and counts its calls. The upset befalls the call with the number at.
func (course surgeCourse) start(c *scriptedCluster, upset surgeUpset, at int64) (*sim.Process, *atomic.Int64) {
	var (
		calls   atomic.Int64
		p       *sim.Process
		started = make(chan struct{})
		oldDies = sync.OnceFunc(func() { c.cloud.Terminate(c.first[0]) })
	)
	c.cloud.With(func() {
		c.launching = course.launching
		c.cloud.Intercept = func(action string, done bool) bool {
			if course.oldDies && action == "SetDesiredCapacity" && done {
				oldDies()
			}
			if done != upset.done || calls.Add(1) != at {
				return false
			}
			<-started
			if upset.signal != 0 {
				_ = p.Signal(upset.signal) // it is waiting for this call's reply
			}
			return upset.signal != syscall.SIGINT
		}
	})
	p = c.run(surgeAll)
	close(started)
	return p, &calls
}

func (course surgeCourse) finish(c *scriptedCluster, p *sim.Process, upset surgeUpset) {
	if upset.signal != 0 {
		c.Wait(p)
		if upset.signal == syscall.SIGINT {
			c.Until("a roll that was interrupted to leave a group at rest", func() bool { return c.restless() == "" })
		}
		p = c.run(surgeAll)
	}
	log := c.ends(p, course.code)
	holder := c.atRest()[0]
	var attaches int
	c.cloud.With(func() { attaches = c.attaches })
	switch {
	case course.code != 0:
		c.wantUntouched()
	case holder == c.first[0] || attaches != 1:
		c.Fatalf("the volume moved %d times, want once:\n%s", attaches, log)
	}
}

func TestSurgeSurvivesAnUpsetAtEachCall(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*scriptedCluster){}
	for _, course := range []surgeCourse{
		{name: "handover", launching: "ready"},
		{name: "back out", launching: "failed", code: 1},
		{name: "old instance dies", launching: "ready", oldDies: true},
	} {
		c := newScriptedCluster(t, 1)
		p, calls := course.start(c, surgeUpset{}, 0)
		course.finish(c, p, surgeUpset{})
		for at := range calls.Load() {
			for _, upset := range []surgeUpset{
				{"kill before", false, syscall.SIGKILL},
				{"kill after", true, syscall.SIGKILL},
				{"Ctrl-C during", true, syscall.SIGINT},
				{"no reply to", true, 0},
			} {
				cases[fmt.Sprintf("%s, %s call %d", course.name, upset.name, at+1)] = func(c *scriptedCluster) {
					p, _ := course.start(c, upset, at+1)
					course.finish(c, p, upset)
				}
			}
		}
	}
	scriptedCases(t, 1, cases)
}
