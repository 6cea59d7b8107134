package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// stopTimeout is systemd's default.
const stopTimeout = 90 * time.Second

// An invocation is one run of a service's commands.
type invocation struct {
	system *System
	unit   unit
	env    map[string]string
	// main is the service's process, or one that ends with it if it has forked. A oneshot has none.
	main *sim.Process
}

// invoke starts a service. An invocation that it returns must be ended, even if it comes with an error.
func (s *System) invoke(ctx context.Context, u unit) (*invocation, error) {
	if err := s.startRequired(ctx, u); err != nil {
		return nil, err
	}
	in := &invocation{system: s, unit: u}
	if err := s.machine.Do(func() (err error) {
		in.env, err = u.environment()
		return err
	}); err != nil {
		return nil, err
	}
	if err := in.makeDirectories(); err != nil {
		return nil, err
	}
	if err := in.runAll(ctx, "ExecStartPre"); err != nil {
		return in, err
	}
	if err := in.startMain(ctx); err != nil {
		return in, err
	}
	return in, in.runAll(ctx, "ExecStartPost")
}

func (in *invocation) makeDirectories() error {
	user := cmp.Or(in.unit.setting("User"), "root")
	script := fmt.Sprintf("getent passwd %q | cut -d: -f6", user)
	for key, parent := range map[string]string{"RuntimeDirectory": "/run/", "StateDirectory": "/var/lib/", "LogsDirectory": "/var/log/"} {
		for _, dir := range in.unit.list(key) {
			script += fmt.Sprintf("; mkdir -p %[1]q; chown %q %[1]q", parent+dir, user+":"+in.unit.setting("Group"))
		}
	}
	home, err := in.system.machine.Shell(script)
	in.env["USER"], in.env["HOME"] = user, cmp.Or(in.env["HOME"], strings.TrimSpace(home))
	return err
}

func (in *invocation) startMain(ctx context.Context) (err error) {
	switch in.unit.setting("Type") {
	case "oneshot":
		return in.runAll(ctx, "ExecStart")
	case "forking":
		if err := in.runAll(ctx, "ExecStart"); err != nil || in.unit.setting("PIDFile") == "" {
			return err
		}
		return in.followPIDFile()
	case "notify":
		return in.startAndAwaitReady(ctx)
	}
	return in.spawnMain()
}

var innerPID = regexp.MustCompile(`(?m)^NSpid:.*\s(\d+)$`)

func (in *invocation) spawnMain() (err error) {
	if in.main, err = in.spawn("ExecStart", in.unit.setting("ExecStart")); err != nil {
		return err
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", in.main.Pid)) // it may have ended already
	if match := innerPID.FindSubmatch(status); match != nil {
		in.env["MAINPID"] = string(match[1])
	}
	return nil
}

func (in *invocation) followPIDFile() error {
	pid, err := in.system.machine.Shell(fmt.Sprintf(`for _ in {1..100}; do [[ -s %[1]q ]] || sleep 0.1; done; head -n1 %[1]q`, in.unit.setting("PIDFile")))
	if err != nil {
		return err
	}
	in.env["MAINPID"] = strings.TrimSpace(pid)
	in.main, err = in.system.machine.Start(sim.Command{Args: []string{"tail", "--pid", in.env["MAINPID"], "-s", "0.1", "-f", os.DevNull}})
	return err
}

func (in *invocation) startAndAwaitReady(ctx context.Context) error {
	in.env["NOTIFY_SOCKET"] = "@notify-" + in.unit.name
	var socket net.PacketConn
	if err := in.system.machine.Do(func() (err error) {
		socket, err = new(net.ListenConfig).ListenPacket(ctx, "unixgram", in.env["NOTIFY_SOCKET"])
		return err
	}); err != nil {
		return err
	}
	defer socket.Close()
	if err := in.spawnMain(); err != nil {
		return err
	}
	go func() {
		in.await(ctx)
		socket.Close()
	}()
	for message := make([]byte, 4096); ; {
		n, _, err := socket.ReadFrom(message)
		if err != nil {
			return errors.New("it ended before it was ready")
		}
		if strings.Contains(string(message[:n]), "READY=1") {
			return nil
		}
	}
}

// spawn starts one command line of a setting.
func (in *invocation) spawn(key, line string) (*sim.Process, error) {
	command := strings.TrimLeft(line, "-+!:")
	asRoot := strings.ContainsAny(line[:len(line)-len(command)], "+!") || key != "ExecStart" && in.unit.enabled("PermissionsStartOnly")
	args := []string{"--chdir=" + cmp.Or(strings.TrimPrefix(in.unit.setting("WorkingDirectory"), "-"), "/")}
	for name, value := range in.env {
		args = append(args, name+"="+value)
	}
	if user := in.unit.setting("User"); user != "" && !asRoot {
		args = append(args, "chroot", "--skip-chdir", "--userspec="+strings.TrimSuffix(user+":"+in.unit.setting("Group"), ":"), "/")
	}
	if command == "" {
		return nil, fmt.Errorf("it has no %s", key)
	}
	p, err := in.system.machine.Start(sim.Command{Args: append(args, arguments(command, in.env)...)})
	if err != nil {
		return nil, err
	}
	in.system.mu.Lock()
	defer in.system.mu.Unlock()
	in.system.journal = append(in.system.journal, entry{in.unit.name, p})
	return p, nil
}

// runAll runs each of a setting's commands to its end.
func (in *invocation) runAll(ctx context.Context, key string) error {
	for _, line := range in.unit.settings[key] {
		p, err := in.spawn(key, line)
		if err != nil {
			return err
		}
		release := context.AfterFunc(ctx, func() { _ = p.Signal(syscall.SIGTERM) }) // it may have ended
		code := p.ExitCode()
		release()
		if code != 0 && !strings.HasPrefix(line, "-") {
			return fmt.Errorf("%s=%s exited with %d", key, line, code)
		}
	}
	return nil
}

func (in *invocation) remains() bool {
	return in.unit.setting("Type") != "oneshot" || in.unit.enabled("RemainAfterExit")
}

// await returns when the main process or the context ends.
func (in *invocation) await(ctx context.Context) {
	var exited chan struct{}
	if in.main != nil {
		exited = in.main.Done
	}
	select {
	case <-exited:
	case <-ctx.Done():
	}
}

// signal is for the main process. There may be none, or it may have ended.
func (in *invocation) signal(name string) {
	if pid := in.env["MAINPID"]; pid != "" {
		_, _ = in.system.machine.Shell(fmt.Sprintf("kill -s %q %q", name, pid))
	}
}

// end stops what still runs, and returns the service's exit code.
func (in *invocation) end(started bool) (code int) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if started {
		_ = in.runAll(ctx, "ExecStop") // the signals follow, whatever it did
	}
	if in.main != nil {
		in.signal(cmp.Or(in.unit.setting("KillSignal"), "SIGTERM"))
		if in.await(ctx); ctx.Err() != nil {
			in.signal("SIGKILL")
		}
		code = in.main.ExitCode()
	}
	if !started {
		return cmp.Or(code, 1)
	}
	return code
}
