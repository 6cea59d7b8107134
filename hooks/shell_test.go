package hooks

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestOnlyAReturnOfZeroIsSuccess(t *testing.T) {
	for body, saying := range map[string]string{
		"set +e; return 7":          "returned 7",
		"false; true":               "exit status 1",
		"exit 0":                    "use `return 0`",
		"exec true":                 "use `return 0`",
		"trap 'exit 0' EXIT; false": "use `return 0`",
		"trap 'echo 0' DEBUG RETURN; set -T +e; return 3":                                        "returned 3",
		`set +e; for fd in {1..255}; do printf '0\nreply 0\n' >&$fd; done 2>/dev/null; return 1`: "returned 1",
	} {
		t.Run(body, func(t *testing.T) {
			b := newBench(t)
			b.mustFail(b.start("f() { "+body+"; }").Call(t.Context(), "f"), saying)
		})
	}
}

func TestEveryDescriptorIsTheScripts(t *testing.T) {
	b := newBench(t)
	shell := b.start(`first() { ls /proc/$$/fd >"$DIR/open"; for fd in {3..255}; do eval "exec $fd>>$DIR/out"; done; }
		second() { for fd in {3..255}; do echo 0 >&$fd; eval "exec $fd>&-"; done; exec <&- >&- 2>&-; }`)
	b.must(shell.Call(t.Context(), "first"))
	b.must(shell.Call(t.Context(), "second"))
	if open, out := b.read("open"), b.read("out"); open != "0\n1\n2\n" || out != strings.Repeat("0\n", 253) {
		t.Errorf("bash had %q open, and the script wrote %q", open, out)
	}
}

func TestAFunctionThatAnotherAgentEndsHasFailed(t *testing.T) {
	for _, trap := range []string{"trap 'return 0' TERM", "trap : EXIT INT TERM", "set +e; trap : TERM"} {
		t.Run(trap, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			shell := b.start(`f() { ` + trap + `; while bash -c 'echo $$ >"$DIR/child"; exec sleep 600'; do :; done; }`)
			called := inBackground(func() error { return shell.Call(t.Context(), "f") })
			b.pid("child")
			ended := inBackground(b.EndRunning)
			b.mustFail(<-called, "ended by another nodeagent")
			b.must(<-ended)
		})
	}
}

// escapes start a process that leaves the session, its parent or both, and write its pid to $DIR/$name.
var escapes = map[string]string{
	"job":         `set -m; sleep 600 & echo $! >"$DIR/$name"; set +m`,
	"setsid":      `setsid sleep 600 & echo $! >"$DIR/$name"`,
	"double fork": `(setsid env -i sleep 600 >/dev/null 2>&1 & echo $! >"$DIR/$name")`,
	"su":          `su -s /bin/sh - nobody -c 'sleep 600 >/dev/null 2>&1 & echo $!' | tail -n 1 >"$DIR/$name"`,
}

func TestAFunctionEndsWithAllThatItStartedAndNothingElse(t *testing.T) {
	for kind, escape := range escapes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			shell := b.start(`escape() { local name=$1; ` + escape + `; }
				configure() { escape early; (until [[ -e $DIR/checking ]]; do sleep 0.01; done; escape late) & }
				health() { touch "$DIR/checking"; escape own; sleep 600; }`)
			b.must(shell.Call(t.Context(), "configure"))
			ctx, cancel := context.WithCancel(t.Context())
			called := inBackground(func() error { return shell.Call(ctx, "health") })
			early, late, own := b.pid("early"), b.pid("late"), b.pid("own")
			cancel()
			if err := <-called; !errors.Is(err, context.Canceled) {
				t.Errorf("the error is %v", err)
			}
			if !alive(early) || !alive(late) || alive(own) {
				t.Errorf("alive: configure's %t and %t, health's %t", alive(early), alive(late), alive(own))
			}
		})
	}
}

func TestAMarkThatAnOlderProcessHasProvesNothing(t *testing.T) {
	b := newBench(t)
	_, err := b.run(t.Context(), Command{Name: "prepare", Text: `sleep 600 & echo $! >"$DIR/daemon"; sleep 0.05`})
	b.must(err)
	daemon, shell := b.pid("daemon"), b.start("f() { false; }")
	if setMark(daemon, shell.bash.session.Mark) == 0 {
		t.Fatal("marks do not work here; the test needs root")
	}
	b.mustFail(shell.Call(t.Context(), "f"), "exit status 1")
	if !alive(daemon) {
		t.Error("the daemon was ended")
	}
}

func TestTheRecordOfAnEarlierReleaseIsUnderstood(t *testing.T) {
	b := newBench(t)
	shell := b.start(`sleep 600 & echo $! >"$DIR/spared"; sleep 600 & echo $! >"$DIR/other"`)
	spared, other := b.pid("spared"), b.pid("other")
	leader, _, _ := strings.Cut(b.read("run/hook.json"), `,"spared"`)
	if !strings.Contains(leader, `,"started":"`) {
		t.Errorf("an earlier release could not read %s", leader)
	}
	b.must(os.WriteFile(b.dir+"/run/hook.json", []byte(leader+`,"spared":[`+b.read("spared")+`]}`), 0o600))
	b.must(b.EndRunning())
	if !alive(spared) || alive(other) || alive(shell.bash.session.Leader) {
		t.Errorf("alive: the spared %t, the other %t", alive(spared), alive(other))
	}
}

func TestAHookNeedsNoRootDisk(t *testing.T) {
	b := newBench(t)
	b.must(os.WriteFile(b.dir+"/lib", nil, 0o600))
	b.LogPath = b.dir + "/lib/hooks.log"
	t.Setenv("TMPDIR", "/proc")
	shell := b.start(`f() { head -c 5M /dev/zero | tr '\0' x; echo; wc -c <<<"$(seq 20000)"; dirname "$(mktemp)"; }`)
	b.must(shell.Call(t.Context(), "f"))
	b.until("the output", func() bool {
		return b.shown.FilterMessage("108894").Len() == 1 && b.shown.FilterMessage(b.RunDir+"/tmp").Len() == 1
	})
}

func TestADaemonOutlivesTheShellAndCannotFillTheDisk(t *testing.T) {
	b := newBench(t)
	shell := b.start(`f() { (until [[ -e $DIR/closed ]]; do sleep 0.01; done; head -c 70M /dev/zero; echo last) & }`)
	b.must(shell.Call(t.Context(), "f"))
	shell.Close()
	b.must(os.WriteFile(b.dir+"/closed", nil, 0o600))
	var size int64
	b.until("the daemon's last line", func() bool {
		info, err := os.Stat(b.LogPath)
		size = info.Size()
		return err == nil && size > 6<<20 && size < 7<<20 && strings.HasSuffix(b.read("log/hooks.log"), "last\n")
	})
	older, err := os.Stat(b.LogPath + ".1")
	b.must(err)
	if older.Size()+size > 40<<20 || older.Mode() != 0o600 {
		t.Errorf("the logs have %d and %d bytes, and the older the mode %s", size, older.Size(), older.Mode())
	}
}

func TestShellsLeakNoDescriptor(t *testing.T) {
	b := newBench(t)
	before := descriptors(t)
	for range 3 {
		shell := b.start(`f() { sleep 600 & echo $! >"$DIR/daemon"; }`)
		b.must(shell.Call(t.Context(), "f"))
		b.pid("daemon")
		shell.Close()
	}
	b.until("the descriptors to close", func() bool { return descriptors(t) <= before })
}
