package main

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

func TestAfterRunsThoughBeforeFrozeTheLogAndTheState(t *testing.T) {
	const frozen = "/srv/wal"
	d := newDatabase(t, `before: "fsfreeze -f /srv/wal; echo frozen; echo before >>/srv/commands; source /srv/then",
		after: "echo thawing; echo after >>/srv/commands; source /srv/first; fsfreeze -u /srv/wal"`)
	t.Cleanup(func() { d.sh("fsfreeze -u " + frozen + " || true") })
	d.sh(`cd ` + frozen + `; touch /srv/{then,first}; mkdir -p tmp log /var/log/nodeagent; cp -a /var/lib/nodeagent state
		mount --bind state /var/lib/nodeagent; mount --bind log /var/log/nodeagent`)
	start := func(command string) *sim.Process {
		return d.start("bash", "-c", "TMPDIR="+frozen+"/tmp exec nodeagent "+command+" 2>>"+frozen+"/stderr")
	}
	d.exits(0, start("backup"))
	d.wantOutput("cat "+frozen+"/stderr", "made the manual backup")

	// The backup is killed, and the first `after` fails before it thaws anything.
	d.sh(`echo 'sleep 600' >/srv/then; echo '! mkdir /srv/failed' >/srv/first`)
	watch := start("watch")
	d.sh("until grep -q watching " + frozen + "/stderr; do sleep 0.1; done")
	backup := start("backup")
	d.until("the freeze", func() bool { return d.commands() == "before after before" })
	d.check(backup.Kill())
	d.until("`after` to run twice", func() bool { return d.commands() == "before after before after after" })
	d.sh("touch " + frozen + "/thawed")
	d.stop(watch)

	// A watch that starts only once the filesystem is frozen.
	backup = start("backup")
	d.until("the next freeze", func() bool { return strings.HasSuffix(d.commands(), "before") })
	d.check(backup.Kill())
	d.start("nodeagent", "watch")
	d.until("the thaw", func() bool { return strings.HasSuffix(d.commands(), "after") })
}

func TestAfterStaysOwedUntilItSucceeds(t *testing.T) {
	d := newDatabase(t, `before: "true", after: "test -e /srv/mended; echo after >>/srv/commands"`)
	d.exits(5, d.start("nodeagent", "backup"))

	// A config with no `after` does not spend it.
	d.configure(strings.Replace(d.config, "after:", "timeout: 1m}#", 1))
	d.exits(1, d.start("nodeagent", "backup"))
	d.wantOutput("nodeagent status", "owes its backup.after")

	// Nor does a reboot, and it waits for the volumes.
	d.configure(d.config)
	d.sh("touch /srv/mended")
	d.check(d.Reboot())
	d.sh("umount /srv/data || true")
	watch := d.start("nodeagent", "watch")
	d.until("watch to start", func() bool { return strings.Contains(watch.Stderr(), "watching") })
	time.Sleep(time.Second) // only an absence can be shown this way
	if got := d.commands(); got != "" {
		t.Fatalf("without its volume, the node ran: %s", got)
	}
	d.run(0)
	d.until("`after` to succeed", func() bool { return d.commands() == "after" })
	d.untilStatus("backup.after", false)
}

func TestASetTakenOnceAfterHasRunIsNotAGoodOne(t *testing.T) {
	d := newDatabase(t, hourly()+", keep: 1, "+recordedCommands)
	arrived, release := make(chan struct{}), make(chan struct{})
	d.cloud.With(func() {
		d.cloud.Intercept = func(action string, done bool) bool {
			if action == "CreateSnapshots" && !done && d.commands() == "before" {
				close(arrived)
				<-release
			}
			return false
		}
	})
	watch := d.start("nodeagent", "watch")
	<-arrived
	d.check(watch.Signal(unix.SIGTERM))
	d.until("`after`", func() bool { return d.commands() == "before after" })
	d.wait(watch)
	close(release)
	d.untilCalls("CreateSnapshots", 1)
	late := d.sets()[0]

	d.cloud.With(func() { d.cloud.Intercept = nil })
	d.wantOutput("nodeagent doctor", "there is no complete set yet")
	d.start("nodeagent", "watch")
	d.untilGone(late, "")
	if sets, commands := d.sets(), d.commands(); len(sets) != 1 || commands != "before after before after" {
		t.Errorf("the sets are %q, after: %s", sets, commands)
	}
}

func TestABackupThatCannotBeMadeDoesNotRunBeforeAgainAndAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil            func(*database)
		status, commands string
	}{
		"denied": {func(d *database) { d.Policy = sim.Allow("ec2:Describe*") }, "denies ec2:CreateSnapshots", ""},
		"refused": {func(d *database) {
			d.cloud.Faults["CreateSnapshots"] = []sim.Fault{{Code: "SnapshotLimitExceeded"}}
		}, "SnapshotLimitExceeded", "before after"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase(t, "every: 6h, "+recordedCommands)
			d.cloud.With(func() { c.spoil(d) })
			// A new watch would try at once, so it stands for any later retry.
			for range 2 {
				lists := d.cloud.Count("DescribeSnapshots")
				watch := d.start("nodeagent", "watch")
				d.untilCalls("DescribeSnapshots", lists+1)
				d.untilStatus(c.status, true)
				time.Sleep(time.Second) // only an absence can be shown this way
				d.stop(watch)
			}
			if got := d.commands(); got != c.commands {
				t.Errorf("it ran %q, want %q", got, c.commands)
			}
		})
	}
}
