package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const enabledUnits = localUnits + "multi-user.target.wants/"

// systemctlFlags are those that change what the stand-in does.
type systemctlFlags struct {
	now, noBlock, quiet bool
	signal              string
}

func (s *System) systemctl(args []string) (output string, code int) {
	var f systemctlFlags
	flags := pflag.NewFlagSet("systemctl", pflag.ContinueOnError)
	flags.BoolVar(&f.now, "now", false, "")
	flags.BoolVar(&f.noBlock, "no-block", false, "")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "")
	flags.StringVarP(&f.signal, "signal", "s", "SIGTERM", "")
	flags.BoolP("full", "l", false, "")
	flags.Bool("no-pager", false, "")
	flags.Usage = func() {}
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		return fmt.Sprintf("ec2sim does not simulate `systemctl %s`\n", strings.Join(args, " ")), 1
	}
	verb := flags.Arg(0)
	if slices.Contains([]string{"daemon-reload", "daemon-reexec", "reset-failed"}, verb) {
		if err := s.generate(); err != nil {
			return err.Error() + "\n", 1
		}
		return "", 0
	}
	if flags.NArg() == 1 {
		return fmt.Sprintf("ec2sim does not simulate `systemctl %s` without a unit\n", verb), 1
	}
	for _, name := range flags.Args()[1:] {
		answer, answerCode, isQuery := s.query(verb, unitName(name))
		if isQuery {
			output, code = output+answer, max(code, answerCode)
		} else if err := s.change(verb, unitName(name), f); err != nil {
			return fmt.Sprintf("Failed to %s %s: %v\n", verb, unitName(name), err), 1
		}
	}
	if f.quiet {
		return "", code
	}
	return output, code
}

// generate runs Debian's generator for PostgreSQL, without which postgresql.service would start nothing.
func (s *System) generate() error {
	const generator = "/lib/systemd/system-generators/postgresql-generator"
	_, err := s.machine.Shell(fmt.Sprintf("rm -rf %[1]s; mkdir -p %[1]s; [[ ! -x %[2]s ]] || %[2]s %[1]s", generatedUnits, generator))
	return err
}

func (s *System) query(verb, name string) (answer string, code int, isQuery bool) {
	const notRunning = 3
	state := s.State(name)
	if state != "active" {
		code = notRunning
	}
	switch verb {
	case "is-active":
		return state + "\n", code, true
	case "status":
		return fmt.Sprintf("%s: %s\n%s", name, state, s.Journal(name)), code, true
	case "is-failed":
		if state == "failed" {
			return state + "\n", 0, true
		}
		return state + "\n", 1, true
	case "is-enabled":
		if s.machine.Do(func() error { _, err := os.Lstat(enabledUnits + name); return err }) == nil {
			return "enabled\n", 0, true
		}
		return "disabled\n", 1, true
	}
	return "", 0, false
}

func (s *System) change(verb, name string, f systemctlFlags) error {
	state, current := s.status(name)
	switch verb {
	case "start":
		wait, err := s.start(name)
		if err != nil || f.noBlock {
			return err
		}
		return wait()
	case "stop":
		for _, part := range append(s.followers("PartOf", name), name) {
			s.stop(part)
		}
		return nil
	case "try-restart":
		if state != "active" {
			return nil
		}
		fallthrough
	case "restart", "reload-or-restart":
		for _, part := range append(s.followers("PartOf", name), name) {
			s.stop(part)
			if err := s.change("start", part, f); err != nil {
				return err
			}
		}
		return nil
	case "reload":
		if current == nil || current.unit.setting("ExecReload") == "" {
			return errors.New("it is not active, or has no ExecReload")
		}
		err := current.runAll(context.Background(), "ExecReload")
		for _, follower := range s.followers("ReloadPropagatedFrom", name) {
			err = errors.Join(err, s.change("reload", follower, f))
		}
		return err
	case "kill":
		if current != nil {
			current.signal(f.signal)
		}
		return nil
	case "enable", "disable", "mask", "unmask":
		if err := s.machine.Do(func() error { return relink(verb, name) }); err != nil || !f.now || verb == "unmask" {
			return err
		}
		if verb == "enable" {
			return s.change("start", name, f)
		}
		return s.change("stop", name, f)
	}
	return errors.New("ec2sim does not simulate that")
}

// relink runs inside the machine.
func relink(verb, name string) error {
	target, _ := os.Readlink(localUnits + name) // most units have no link there
	switch masked := target == os.DevNull; {
	case verb == "enable":
		if _, err := readUnit(name); err != nil {
			return err
		}
		return errors.Join(os.MkdirAll(enabledUnits, 0o755), os.RemoveAll(enabledUnits+name), os.Symlink("../"+name, enabledUnits+name))
	case verb == "disable":
		return os.RemoveAll(enabledUnits + name)
	case verb == "mask" && !masked:
		return errors.Join(os.MkdirAll(localUnits, 0o755), os.Symlink(os.DevNull, localUnits+name))
	case verb == "unmask" && masked:
		return os.Remove(localUnits + name)
	}
	return nil
}
