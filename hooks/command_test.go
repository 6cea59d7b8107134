package hooks

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestACommandIsStrictBashAsRoot(t *testing.T) {
	b := newBench(t)
	t.Setenv("USER", "someone")
	text := "echo \"$USER $LOGNAME $HOME $SHELL $PWD $# $(readlink /proc/$$/fd/0) {node_id}\" '\\'\n! grep -c hunter2 /proc/$$/cmdline >&2\n#"
	_, err := b.run(t.Context(), Command{Name: "prepare", Text: text + strings.Repeat("x", 200_000)})
	b.must(err)
	const want = `root root /root /bin/bash / 0 /dev/null {node_id} \`
	if log := b.read("log/hooks.log"); !strings.HasSuffix(log, " prepare\n"+want+"\n0\n") || b.shown.FilterMessage(want).Len() != 1 {
		t.Errorf("the log is %q, and the agent showed %v", log, b.shown.All())
	}
	for _, text := range []string{"false\ntrue", "false | true", "echo $unset_variable", "exit 3", "if", "kill $$"} {
		_, err := b.run(t.Context(), Command{Name: "prepare", Text: "echo hunter2\n" + text})
		if b.mustFail(err, "prepare ended with"); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the command: %v", err)
		}
	}
}

func TestCheckRunsNothing(t *testing.T) {
	b := newBench(t)
	b.must(Command{Name: "check", Text: "exit 1"}.Check(t.Context()))
	if err := (Command{Name: "check", Text: "true\necho hunter2; fi"}).Check(t.Context()); !errors.Is(err, ErrScript) ||
		!strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error is %v", err)
	}
}

func TestACommandTimesOutWhateverItsTraps(t *testing.T) {
	b := newBench(t)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := b.run(ctx, Command{Name: "check", Text: "trap 'exit 0' TERM; sleep 600", Quiet: true})
	b.mustFail(err, "timed out")
}

func TestOnlyAQuietCommandLosesWhatItLeaves(t *testing.T) {
	for kind, escape := range escapes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			for _, c := range []Command{
				{Name: "backup.before", Text: "name=kept; " + escape}, {Name: "backup.before", Text: "true"},
				{Name: "check", Text: "name=left; " + escape, Quiet: true},
			} {
				_, err := b.run(t.Context(), c)
				b.must(err)
			}
			if kept, left := alive(b.pid("kept")), alive(b.pid("left")); !kept || left {
				t.Errorf("alive: backup.before's %t, the check's %t", kept, left)
			}
		})
	}
}

func TestACommandEndsOnlyItsNamesake(t *testing.T) {
	b := newBench(t)
	results := map[string]<-chan error{}
	for _, name := range []string{"prepare", "backup.before"} {
		results[name] = inBackground(func() error {
			_, err := b.run(t.Context(), Command{Name: name, Text: `trap 'exit 0' TERM; bash -c 'echo $$ >"$DIR/$0"; exec sleep 600' "$0" & wait`})
			return err
		})
	}
	prepare, before := b.pid("prepare"), b.pid("backup.before")
	b.must(b.EndRunning())
	_, err := b.run(t.Context(), Command{Name: "prepare", Text: "true"})
	b.must(err)
	b.mustFail(<-results["prepare"], "ended by another nodeagent")
	if alive(prepare) || !alive(before) {
		t.Errorf("alive: the first prepare %t, backup.before %t", alive(prepare), alive(before))
	}
	b.must(b.EndCommand("backup.before"))
	b.mustFail(<-results["backup.before"], "ended by another nodeagent")
}

func TestAQuietCommandIsLoggedOnlyOnRequest(t *testing.T) {
	b := newBench(t)
	output, err := b.run(t.Context(), Command{Name: "check", Text: "seq 100000; printf why >&2; false", Quiet: true})
	b.mustFail(err, "check ended with exit status 1")
	if _, err := os.Stat(b.dir + "/log"); err == nil || b.shown.Len() > 0 || len(output) != tailSize || !strings.HasSuffix(output, "100000\nwhy") {
		t.Fatalf("it was logged, or its output is wrong: %q", output)
	}
	b.Record("check", output)
	if log := b.read("log/hooks.log"); !strings.HasSuffix(log, " check\n"+output+"\n") {
		t.Errorf("the log is %q", log)
	}
}

func TestQuietCommandsLeakNothing(t *testing.T) {
	b := newBench(t)
	files, goroutines := descriptors(t), runtime.NumGoroutine()
	for i := range 60 {
		if _, err := b.run(t.Context(), Command{Name: "check", Text: []string{"true", "false", "sleep 600 &"}[i%3], Quiet: true}); (err != nil) != (i%3 == 1) {
			t.Fatalf("round %d: %v", i, err)
		}
	}
	b.until("descriptors and goroutines to end", func() bool { return descriptors(t) <= files && runtime.NumGoroutine() <= goroutines })
}

func BenchmarkQuietCommand(b *testing.B) {
	runner := Runner{RunDir: b.TempDir()}
	for b.Loop() {
		if _, err := runner.Run(b.Context(), Command{Name: "check", Text: "true", Quiet: true}); err != nil {
			b.Fatal(err)
		}
	}
}
