// Package simulation runs the real decisions and executor of roll and restore against ec2sim's model of AWS, on
// a simulated clock. A seed picks the cluster, the commands and the faults, and replays exactly.
package simulation

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var (
	seeds     = flag.Uint64("seeds", 2000, "how many seeds to run")
	firstSeed = flag.Uint64("seed", 1, "the first seed; with -seeds=1 its whole trace is printed")
)

// simulate runs one seed.
func simulate(t *testing.T, seed uint64, traced bool) (w *world) {
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed, traced)
		w.run()
	})
	return w
}

func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1600)) // the heap is tiny, and all garbage
	var (
		started  = time.Now()
		next     atomic.Uint64
		workers  sync.WaitGroup
		mu       sync.Mutex
		happened = map[string]int{}
		failures = map[string][]uint64{}
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= *seeds; n = next.Add(1) {
				w := simulate(t, *firstSeed+n-1, false)
				mu.Lock()
				for _, event := range w.events {
					happened[event]++
				}
				if w.broken != "" {
					failures[w.broken] = append(failures[w.broken], w.seed)
				}
				if n%50_000 == 0 {
					t.Logf("%d seeds so far, after %s; broken: %v", n, time.Since(started).Round(time.Second), failures)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	for _, invariant := range slices.Sorted(maps.Keys(failures)) {
		all := slices.Sorted(slices.Values(failures[invariant]))
		trace := simulate(t, all[0], true).trace
		t.Errorf("%s: in %d seeds, such as %v. The end of the first:\n%s", invariant, len(all), all[:min(len(all), 8)], strings.Join(trace[max(0, len(trace)-40):], "\n"))
	}
	if *seeds == 1 {
		t.Log("\n" + strings.Join(simulate(t, *firstSeed, true).trace, "\n"))
		return
	}
	var counts strings.Builder
	for _, event := range slices.Concat(apiFaults, mishaps, releases, actions, outcomes, situations) {
		if fmt.Fprintf(&counts, "\n%8d %s", happened[event], event); happened[event] == 0 {
			t.Errorf("in %d seeds this never happened: %s", *seeds, event)
		}
	}
	t.Logf("%d seeds in %s. The seeds in which each thing happened:%s", *seeds, time.Since(started).Round(time.Second), &counts)
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(100) {
		if first, second := simulate(t, seed, true).trace, simulate(t, seed, true).trace; !slices.Equal(first, second) {
			t.Errorf("seed %d has two traces:\n%s\n\n%s", seed, strings.Join(first, "\n"), strings.Join(second, "\n"))
		}
	}
}
