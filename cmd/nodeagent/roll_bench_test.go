package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	launchTime  = 30 * time.Second
	prepareTime = 10 * time.Second
	askEvery    = 20 * time.Millisecond
	// moveFloor is a detach and an attach, and the call that asks for each.
	moveFloor = 2 * (apiLatency + attachTime)
	// moveSlot spreads out the rolls, which run side by side, so that their boots and mounts do not compete.
	moveSlot = 7 * time.Second
)

// A rollScenario is one row of the tables of downtimes in docs/performance.md.
type rollScenario struct {
	name, flags     string
	volumes, rounds int
	// moves is how often the volumes must be detached from a running instance.
	moves int
	// prepareEnds is the last command of the new image's prepare, and configure is its configure_cluster_node.
	prepareEnds, configure string
	noAgent                bool
	launchError            string
	code                   int
	// dies has the service stop by itself, so the time counts from when the tag says `unhealthy`.
	dies bool
	// rollsAgain puts the template back once the roll has failed, and repeats the command.
	rollsAgain bool
}

// bad reports whether the release fails only after it has got the volumes.
func (s rollScenario) bad() bool { return s.configure != "" }

const (
	failingConfigure = "false"
	dyingConfigure   = "serve 20"
)

// The slowest start first. The first row is what the other bad releases are compared with.
var rollScenarios = []rollScenario{
	{name: "`roll --rollback`, configure fails", flags: "--rollback", volumes: 1, rounds: 3, moves: 2, configure: failingConfigure, code: 1},
	{name: "`roll --rollback`, the service stops 20 s later; from `unhealthy`", flags: "--rollback", volumes: 1, rounds: 3, moves: 2, configure: dyingConfigure, dies: true, code: 1},
	{name: "`roll --surge`, configure fails; the template is put back, and `roll` run again", flags: "--surge --soak=0", volumes: 1, rounds: 1, moves: 2, configure: failingConfigure, rollsAgain: true, code: 1},
	{name: "`roll`, 1 volume", flags: "--soak=0", volumes: 1, rounds: 1, moves: 1},
	{name: "`roll --surge`, 1 volume", flags: "--surge --soak=0", volumes: 1, rounds: 5, moves: 1},
	{name: "`roll --surge`, 8 volumes", flags: "--surge --soak=0", volumes: 8, rounds: 5, moves: 1},
	{name: "`roll --rollback`, 1 volume", flags: "--rollback --soak=0", volumes: 1, rounds: 5, moves: 1},
	{name: "`roll --rollback`, 8 volumes", flags: "--rollback --soak=0", volumes: 8, rounds: 5, moves: 1},
	{name: "`roll --surge`, a broken image", flags: "--surge --timeout=45s", volumes: 1, rounds: 1, noAgent: true, code: 4},
	{name: "`roll --surge`, a failing `prepare`", flags: "--surge", volumes: 1, rounds: 1, prepareEnds: "false", code: 1},
	{name: "`roll --surge`, no capacity", flags: "--surge", volumes: 1, rounds: 1, launchError: "There is no capacity.", code: 1},
}

// downtimes are a row's runs, shortest first.
type downtimes []time.Duration

func (d downtimes) median() float64 { return d[len(d)/2].Seconds() }

func (d downtimes) columns(floor time.Duration) string {
	return fmt.Sprintf("%.2f s | %.2fx | %.2f s | %d", d.median(), d.median()/floor.Seconds(), d[len(d)-1].Seconds(), len(d))
}

// BenchmarkRoll measures a node's downtime: from its service's last answer on one instance to its
// first on the next. With -v it logs what the agents did in between.
func BenchmarkRoll(b *testing.B) {
	clusters := make([][]*servingCluster, len(rollScenarios))
	for row, s := range rollScenarios {
		for range s.rounds {
			clusters[row] = append(clusters[row], newServingCluster(b, s))
		}
	}
	unix.Sync()
	var rolls sync.WaitGroup
	rows := make([]downtimes, len(rollScenarios))
	for row, s := range rollScenarios {
		rows[row] = make(downtimes, s.rounds)
		for round, c := range clusters[row] {
			rolls.Go(func() { rows[row][round] = c.measureRoll(b) })
			if s.moves > 0 {
				time.Sleep(moveSlot)
			}
		}
	}
	rolls.Wait()
	if !b.Failed() {
		printDowntimes(rows)
	}
}

func printDowntimes(rows []downtimes) {
	for _, runs := range rows {
		slices.Sort(runs)
	}
	plain, handedBack := rows[slices.IndexFunc(rollScenarios, func(s rollScenario) bool { return s.code == 0 })], rows[0]
	var good, bad strings.Builder
	for row, s := range rollScenarios {
		switch runs := rows[row]; {
		case s.dies:
			fmt.Fprintf(&bad, "| %s | %s | %s | |\n", s.name, moveFloor, runs.columns(moveFloor))
		case s.bad():
			fmt.Fprintf(&bad, "| %s | %s | %s | %.1fx |\n", s.name, 2*moveFloor, runs.columns(2*moveFloor), runs.median()/handedBack.median())
		case slices.Max(runs) == 0:
			fmt.Fprintf(&good, "| %s | none | | none | %d | |\n", s.name, len(runs))
		default:
			fmt.Fprintf(&good, "| %s | %s | %.1fx |\n", s.name, runs.columns(moveFloor), plain.median()/runs.median())
		}
	}
	fmt.Printf("\n| Floor: %s | Downtime, median | Ratio | Worst | Runs | Shorter than `roll` |\n|---|--:|--:|--:|--:|--:|\n%s", moveFloor, &good)
	fmt.Printf("\n| A release that fails after the handover | Floor | Downtime, median | Ratio | Worst | Runs | Longer than `--rollback` |\n|---|--:|--:|--:|--:|--:|--:|\n%s", &bad)
}

// measureRoll adds up the time between two answers that have an unanswered question between them.
func (c *servingCluster) measureRoll(b *testing.B) (downtime time.Duration) {
	defer c.cloud.Close()
	roll, code, again := c.startRoll(), c.code, c.rollsAgain
	questions := time.NewTicker(askEvery)
	defer questions.Stop()
	since, down, unhealthy := time.Now(), false, false
	for ; ; <-questions.C {
		select {
		case <-roll.Done:
			if roll.ExitCode() != code {
				b.Fatalf("%s: exit %d, want %d:\n%s", c.name, roll.ExitCode(), code, c.log())
			}
			if again {
				c.publish(1)
				roll, code, again = c.startRoll(), 0, false
				break
			}
			if err := c.checkOutcome(b.Context(), downtime, unhealthy); err != nil {
				b.Fatalf("%s: %v:\n%s", c.name, err, c.log())
			}
			if testing.Verbose() {
				b.Logf("%s: down for %s\n%s", c.name, downtime, c.log())
			}
			return downtime
		default:
		}
		if c.peerIsTouched() {
			b.Fatalf("%s: the roll has touched another node:\n%s", c.name, c.log())
		}
		// Until the tag has changed, the clock of a service that has died stays at the last look.
		if looked := time.Now(); c.dies && down && downtime > 0 && !unhealthy {
			if unhealthy = c.rolled.says("unhealthy"); unhealthy {
				downtime = 0
			} else {
				since = looked
			}
		}
		answered := c.rolled.ask(b.Context())
		if answered && down {
			downtime += time.Since(since)
		}
		if down = !answered; answered {
			since = time.Now()
		}
	}
}
