package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// BenchmarkBackup times the pause from the end of `before` to the start of `after`, by those commands' own
// clocks. The time that the simulator takes to copy the images is left out, since EC2 copies after it replies.
func BenchmarkBackup(b *testing.B) {
	fmt.Printf("\n| Backup, with 1 MiB to sync on each volume | Pause | API calls in it, of %s each |\n|---|--:|--:|\n", apiLatency)
	for _, count := range []int{1, 24} {
		pause, calls := measurePause(b, count)
		fmt.Printf("| Volumes: %d | %.0f ms | %d |\n", count, pause.Seconds()*1000, calls)
	}
}

func measurePause(b *testing.B, count int) (median time.Duration, calls int32) {
	n := startNode(b.Fatalf)
	defer n.cloud.Close()
	config := `
backup:
  before: for v in /srv/v*; do head -c 1M /dev/zero >$v/dirty; done; echo -n $EPOCHREALTIME >/run/paused
  after: echo "[$(</run/paused), $EPOCHREALTIME]" >/run/pause; rm /run/paused
volumes:
`
	for i := range count {
		v := n.volume(fmt.Sprint("v", i), "ext4", &sim.Volume{Size: 64 * mib})
		config += fmt.Sprintf("  - {device: /dev/xvdb%c, tags: {Name: %s}, mount: /srv/v%d}\n", 'a'+i, v.Tags["Name"], i)
	}
	n.configure(config)
	n.cloud.With(func() { n.Policy = nil })
	n.sh("nodeagent attach")
	var copying atomic.Int64
	callTimes := make(chan time.Time, 100)
	n.cloud.With(func() {
		n.cloud.Latency = apiLatency
		n.cloud.Intercept = func(action string, done bool) bool {
			if !done {
				callTimes <- time.Now()
			}
			if action == "CreateSnapshots" {
				copying.Store(time.Now().UnixNano() - copying.Load()) // the start, and then the length
			}
			return false
		}
	})
	var pauses []time.Duration
	for range 5 {
		copying.Store(0)
		var ends [2]float64
		n.check(json.Unmarshal([]byte(n.sh("nodeagent backup >/dev/null; cat /run/pause")), &ends))
		from, to := time.UnixMicro(int64(ends[0]*1e6)), time.UnixMicro(int64(ends[1]*1e6))
		pauses, calls = append(pauses, to.Sub(from)-time.Duration(copying.Load())), 0
		for len(callTimes) > 0 {
			if at := <-callTimes; at.After(from) && at.Before(to) {
				calls++
			}
		}
	}
	slices.Sort(pauses)
	return pauses[len(pauses)/2], calls
}
