package main

import (
	"fmt"
	"sync"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

// Both instances see every volume free, and ask in the same instant. Their configs differ in order.
func TestOfTwoInstancesOneGetsEveryVolume(t *testing.T) {
	t.Parallel()
	first := newNode(t)
	instances := []*node{first, first.sibling()}
	var volumes []*sim.Volume
	forwards, backwards := "", ""
	for _, letter := range "fghi" {
		v := first.volume(string(letter), "zeros", &sim.Volume{})
		line := fmt.Sprintf("- {device: /dev/sd%c, id: %s}\n", letter, v.ID)
		volumes, forwards, backwards = append(volumes, v), forwards+line, line+backwards
	}
	instances[0].configure("volumes:\n" + forwards)
	instances[1].configure("volumes:\n" + backwards)

	var mu sync.Mutex
	described, bothDescribed := 0, make(chan struct{})
	first.cloud.With(func() {
		first.cloud.Intercept = func(action string, done bool) bool {
			if action == "DescribeVolumes" && done {
				mu.Lock()
				if described++; described == len(instances) {
					close(bothDescribed)
				}
				mu.Unlock()
				<-bothDescribed
			}
			return false
		}
	})
	runs := []*sim.Process{instances[0].start("nodeagent", "attach"), instances[1].start("nodeagent", "attach")}
	winner := 0
	first.until("a winner", func() bool {
		winner = 1 - winner
		select {
		case <-runs[winner].Done:
			return true
		default:
			return false
		}
	})
	first.exits(0, runs[winner])
	holdsAll := func(n *node) {
		for _, v := range volumes {
			if first.cloud.Holder(v) != n.Instance {
				t.Errorf("%s does not hold %s", n.ID, v.ID)
			}
		}
	}
	holdsAll(instances[winner])

	first.cloud.Terminate(instances[winner].Instance)
	first.exits(0, runs[1-winner])
	holdsAll(instances[1-winner])
}
