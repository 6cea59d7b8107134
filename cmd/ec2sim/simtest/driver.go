package simtest

import (
	"nodeagent/cmd/ec2sim/sim"
	"strings"
	"testing"
	"time"
)

// Patience only ends a test that would hang. It measures nothing.
const Patience = 3 * time.Minute

// Fatalf fails a test, as testing.TB's method does.
type Fatalf func(format string, args ...any)

// Check fails the test on an error.
func (fatalf Fatalf) Check(err error) {
	if err != nil {
		fatalf("%v", err)
	}
}

// Until waits for a condition.
func (fatalf Fatalf) Until(what string, holds func() bool) {
	for started := time.Now(); !holds(); time.Sleep(20*time.Millisecond + time.Since(started)/50) {
		if time.Since(started) > Patience {
			fatalf("timed out waiting for %s", what)
		}
	}
}

// Wait returns a process's exit code.
func (fatalf Fatalf) Wait(p *sim.Process) int {
	select {
	case <-p.Done:
	case <-time.After(Patience):
		fatalf("`%s` hangs:\n%s%s", p, p.Stdout(), p.Stderr())
	}
	return p.ExitCode()
}

// Exits requires a process to end with a code and no panic, and returns its log.
func (fatalf Fatalf) Exits(code int, p *sim.Process) string {
	if got := fatalf.Wait(p); got != code || strings.Contains(p.Stderr(), "goroutine ") {
		fatalf("exit %d, want %d:\n%s%s", got, code, p.Stdout(), p.Stderr())
	}
	return p.Stderr()
}

// A Driver works one machine for a test.
type Driver struct {
	*sim.Machine
	Fatalf
}

// NewCloud returns an empty account that lasts as long as the test.
func NewCloud(t testing.TB) *sim.Cloud {
	cloud := sim.NewCloud()
	t.Cleanup(cloud.Close)
	return cloud
}

// Boot gives an instance a machine that has the binary under test.
func Boot(fatalf Fatalf, cloud *sim.Cloud, instance *sim.Instance, options sim.MachineOptions) Driver {
	if options.Agent == "" {
		options.Agent = Agent()
	}
	m, err := cloud.Boot(instance, options)
	fatalf.Check(err)
	return Driver{m, fatalf}
}

// Write writes an executable file.
func (d Driver) Write(path, content string) { d.Check(d.WriteFile(path, []byte(content), 0o755)) }

// Sh requires a bash script to succeed, and returns its output, trimmed.
func (d Driver) Sh(script string) string {
	p := d.Spawn("bash", "-euo", "pipefail", "-c", script)
	if code := d.Wait(p); code != 0 {
		d.Fatalf("`%s` exited with %d:\n%s%s", script, code, p.Stdout(), p.Stderr())
	}
	return strings.TrimSpace(p.Stdout())
}

// Spawn starts a program. Its arguments may start with NAME=value words.
func (d Driver) Spawn(args ...string) *sim.Process {
	p, err := d.Start(sim.Command{Args: args})
	d.Check(err)
	return p
}
