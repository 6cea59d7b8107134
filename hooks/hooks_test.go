package hooks

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// A test writes to every descriptor that its hook has, so none may come from whatever started the tests.
func TestMain(m *testing.M) {
	for fd := 3; fd <= 255; fd++ {
		syscall.CloseOnExec(fd)
	}
	m.Run()
}

// A bench is a runner whose hooks have a directory of their own, as $DIR.
type bench struct {
	Runner
	*testing.T
	dir   string
	shown *observer.ObservedLogs
}

func newBench(t *testing.T) bench {
	dir := t.TempDir()
	core, shown := observer.New(zap.InfoLevel)
	return bench{Runner{RunDir: dir + "/run", CopyPath: dir + "/lib/hooks.sh", LogPath: dir + "/log/hooks.log", Log: zap.New(core).Sugar()}, t, dir, shown}
}

func (b bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatalf("%v\nthe log:\n%.2000s", err, b.read("log/hooks.log"))
	}
}

func (b bench) mustFail(err error, saying string) {
	b.Helper()
	if !errors.Is(err, ErrFailed) || !strings.Contains(err.Error(), saying) {
		b.Errorf("the error is %v, want ErrFailed and %q", err, saying)
	}
}

func (b bench) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(b.dir, name))
	return string(content)
}

func (b bench) start(text string) *Shell {
	b.Helper()
	script, err := Read(b.Context(), "s3://bucket/hooks.sh", strings.NewReader(text), "")
	b.must(err)
	shell, err := b.Start(b.Context(), script, "00", "10.0.0.1", []string{"DIR=" + b.dir})
	b.must(err)
	b.Cleanup(shell.Close)
	return shell
}

func (b bench) run(ctx context.Context, c Command) (string, error) {
	c.Env = append(c.Env, "DIR="+b.dir)
	return b.Runner.Run(ctx, c)
}

func (b bench) until(what string, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("timed out waiting for %s", what)
		}
	}
}

// pid waits for a hook to write a pid to a file. That process ends with the test.
func (b bench) pid(name string) int {
	b.Helper()
	b.until(name, func() bool { return strings.HasSuffix(b.read(name), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(b.read(name)))
	b.must(err)
	before, _ := readProcess(pid)
	b.Cleanup(func() {
		if now, alive := readProcess(pid); alive && now.started == before.started {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
	})
	return pid
}

func alive(pid int) bool {
	_, alive := readProcess(pid)
	return alive
}

func inBackground(do func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do() }()
	return result
}

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

func TestMayDefine(t *testing.T) {
	for text, want := range map[string]bool{
		"f() { :; }": true, "function f { :; }": true, "function f() ( : )": true, "f ( )\n{ :; }": true, "if true; then f() { :; }; fi": true,
		"source /x": true, "  . \"$dir/x\"": true, "[[ -e x ]] && . x": true, "if ! source x; then :; fi": true, "A=1 . x": true, `eval "$(x)"`: true,
		"for x in *; do . $x; done": true, "case $1 in a) source x ;; esac": true,
		"": false, "ff() { :; }": false, "g_f() { :; }": false, "function ff { :; }": false, "# f() { :; }": false, "g() { f; }": false,
		"# source x": false, "find . -name x": false, "echo the source of it": false, "./x y": false,
		"g() { :; } # was f()": false, "g # then source it": false, `echo "a # b"; f() { :; }`: true, "echo $#; . x # y": true,
	} {
		if got := (&Script{text: []byte(text)}).MayDefine("f"); got != want {
			t.Errorf("%q gives %t", text, got)
		}
	}
}
