package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// usage is what the instance's one watch has used so far.
type usage struct {
	residentMiB, peakMiB float64
	// cpu includes that of the checks that it has started.
	cpu         time.Duration
	descriptors int
}

func (n *node) watchUsage() (u usage) {
	var ticks int
	_, err := fmt.Sscan(n.sh(`cd /proc/$(pgrep -ox nodeagent)
		awk '/VmRSS/ {r = $2} /VmHWM/ {p = $2} END {print r / 1024, p / 1024}' status
		awk '{print $14 + $15 + $16 + $17}' stat
		for _ in 1 2 3 4 5 6 7 8 9; do ls fd | wc -l; done | sort -n | head -n 1`), &u.residentMiB, &u.peakMiB, &ticks, &u.descriptors)
	n.check(err)
	u.cpu = time.Duration(ticks) * 10 * time.Millisecond
	return u
}

func watchedNode(b *testing.B, health string) *node {
	n := newNode(b)
	n.volume("data", "xfs", &sim.Volume{})
	n.cloud.With(func() { n.Policy = nil })
	n.configure(defaultConfig + "health: {publish: true, metrics_file: /run/metrics/nodeagent.prom, " + health + "}\n")
	n.run(0)
	watch := n.start("nodeagent", "watch")
	n.until("the first check", func() bool { return strings.Contains(watch.Stderr(), "health.check passes") })
	return n
}

func BenchmarkWatch(b *testing.B) {
	// Long enough for the tag's refresh, and for the Go runtime's own collections.
	const idle, rounds = 330 * time.Second, 10_000
	n := watchedNode(b, "check: 'true', every: 10s")
	time.Sleep(2 * time.Second)
	n.sh("touch /run/mark")
	before, calls, tags := n.watchUsage(), n.cloud.Count(""), n.cloud.Count("CreateTags")
	time.Sleep(idle)
	after := n.watchUsage()
	fmt.Printf("\nAn idle watch over %s: %.1f MiB at its peak, %.2f%% of a core, %d API calls of which %d for the tag, %s files changed on the root disk.\n",
		idle, after.peakMiB, 100*float64(after.cpu-before.cpu)/float64(idle), n.cloud.Count("")-calls, n.cloud.Count("CreateTags")-tags,
		n.sh("find /.root-volume/upper -cnewer /run/mark | wc -l"))

	n = watchedNode(b, "check: 'echo >>/run/rounds', every: 1ms")
	fmt.Print("\n| Rounds | Resident memory | Descriptors |\n|--:|--:|--:|\n")
	for round := rounds / 10; round <= rounds; round += rounds / 10 {
		n.sh(fmt.Sprintf("until (($(wc -l </run/rounds) >= %d)); do sleep 0.2; done", round))
		if u := n.watchUsage(); round == rounds/10 || round%(rounds/2) == 0 {
			fmt.Printf("| %d | %.1f MiB | %d |\n", round, u.residentMiB, u.descriptors)
		}
	}
}
