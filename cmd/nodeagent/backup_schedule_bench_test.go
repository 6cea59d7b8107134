package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// BenchmarkBackupCluster measures how far apart EC2 dates the sets of three nodes that started at different times.
func BenchmarkBackupCluster(b *testing.B) {
	const nodes, periods, every = 3, 10, 6 * time.Second
	first := newNode(b)
	first.cloud.With(func() { first.cloud.Latency = apiLatency })
	for i := range nodes {
		n, id := *first, fmt.Sprint("1", i)
		n.group = n.cloud.AddGroup(&sim.Group{Name: "etcd-" + id, Tags: map[string]string{"node_id": id, "nodeagent:cluster": "etcd"}, LaunchHook: "launch"})
		n.boot(sim.MachineOptions{})
		n.volume("data", "ext4", &sim.Volume{Size: 64 * mib, Tags: map[string]string{"Name": "data-" + id}})
		n.configure(fmt.Sprintf("%sbackup: {every: %s}\n", defaultConfig, every))
		n.run(0)
		n.start("nodeagent", "watch")
		time.Sleep(every / nodes)
	}
	skip := len(first.cloud.Snapshots())
	for time.Sleep(every); first.cloud.Count("CreateSnapshots") < skip+(periods+1)*nodes; {
		time.Sleep(every)
	}
	// Each node's sets are compared with the nearest of the first node's.
	times := map[string][]time.Time{}
	for _, s := range first.cloud.Snapshots()[skip:] {
		times[s.Tags["nodeagent:backup:group"]] = append(times[s.Tags["nodeagent:backup:group"]], s.Started)
	}
	var widest time.Duration
	for _, at := range times["etcd-10"][1:periods] {
		var nearest []time.Time
		for _, all := range times {
			nearest = append(nearest, slices.MinFunc(all, func(a, b time.Time) int { return int(a.Sub(at).Abs() - b.Sub(at).Abs()) }))
		}
		widest = max(widest, slices.MaxFunc(nearest, time.Time.Compare).Sub(slices.MinFunc(nearest, time.Time.Compare)))
	}
	fmt.Printf("\nOver %d periods, the sets of %d nodes were at most %.2f s apart.\n", periods-1, len(times), widest.Seconds())
}

// nodeWithSets has two volumes, and sets of them six hours apart, each with a copy if the config asks for copies.
func nodeWithSets(b *testing.B, snapshots int, config string) *node {
	n := newNode(b)
	n.volume("data", "ext4", &sim.Volume{Size: 64 * mib})
	n.volume("wal", "ext4", &sim.Volume{Size: 64 * mib})
	n.cloud.With(func() { n.Policy = nil })
	n.configure(strings.Replace(defaultConfig, "volumes:", "volumes:\n  - {device: /dev/sdg, tags: {Name: wal-00}, mount: /srv/wal}", 1) + config)
	n.run(0)
	n.sh("nodeagent backup")
	models := n.cloud.Snapshots()
	for i := range snapshots {
		model := models[i%2]
		s := &sim.Snapshot{Volume: model.Volume, State: "completed", Started: model.Started.Add(-time.Duration(i/2) * 6 * time.Hour), Tags: maps.Clone(model.Tags)}
		s.Tags[setTag], s.Tags[kindTag] = fmt.Sprint("set-", i/2), "scheduled"
		n.cloud.AddSnapshot(s)
	}
	return n
}

// BenchmarkBackupHistory lists a long history, and prunes it to 28 sets. The simulator answers at once.
func BenchmarkBackupHistory(b *testing.B) {
	fmt.Print("\n| Snapshots | `backup --dry-run` | Pruning | The CPU time of `watch` in that | Its memory at the peak |\n|--:|--:|--:|--:|--:|\n")
	for _, count := range []int{1000, 10_000} {
		n := nodeWithSets(b, count, "backup: {"+hourly()+", keep: 28}\n")
		started := time.Now()
		n.sh("nodeagent backup --dry-run >/dev/null")
		listed := time.Now()
		n.start("nodeagent", "watch")
		for len(n.cloud.Snapshots()) > 2*(28+1) {
			time.Sleep(50 * time.Millisecond)
		}
		pruning, used := time.Since(listed), n.watchUsage()
		fmt.Printf("| %d | %.2f s | %.1f s | %.1f s | %.0f MiB |\n", count, listed.Sub(started).Seconds(), pruning.Seconds(), used.cpu.Seconds(), used.peakMiB)
		n.cloud.Terminate(n.Instance)
	}
}

// BenchmarkBackupIdle measures a watch that has made, copied and pruned its sets, and waits for the next.
func BenchmarkBackupIdle(b *testing.B) {
	const idle, count = time.Minute, 1000
	n := nodeWithSets(b, count, fmt.Sprintf(`health: {check: "true", publish: true, metrics_file: /run/metrics/nodeagent.prom}
backup: {%s, keep: %d, keep_daily: 14, keep_weekly: 8, keep_monthly: 12, copy: {region: us-west-2, keep: 2}}
`, hourly(), count/2-8))
	n.start("nodeagent", "watch")
	n.until("the copies", func() bool { return n.cloud.Count("CopySnapshot") == 4 && n.cloud.Count("DeleteSnapshot") > 0 })
	time.Sleep(5 * time.Second)
	calls := n.cloud.Count("") - n.cloud.Count("CreateTags")
	time.Sleep(idle)
	used := n.watchUsage()
	// How much of the binary is mapped depends on how the kernel has cached it.
	binary := n.sh(`awk '/RssFile/ {printf "%.1f", $2 / 1024}' /proc/$(pgrep -ox nodeagent)/status`)
	fmt.Printf("\nWith %d snapshots, an idle watch has %.1f MiB (%s of them the binary's pages; %.1f at the peak), and makes %d API calls in %s besides the status tag's.\n",
		count, used.residentMiB, binary, used.peakMiB, n.cloud.Count("")-n.cloud.Count("CreateTags")-calls, idle)
}
