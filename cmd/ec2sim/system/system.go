// Package system adds to a simulated machine what servers and production hooks expect of a real one:
// a stand-in for systemd, a package manager, and kernel settings that can be read and written.
package system

import (
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"

	"nodeagent/cmd/ec2sim/sim"
)

// standIns is first in a machine's PATH.
const standIns = "/usr/local/sbin/"

//go:embed package-manager
var packageManager []byte

// ignored are the commands that would change the kernel that all machines share, or that need a daemon.
var ignored = []string{"modprobe", "swapoff", "udevadm", "timedatectl", "hostnamectl", "tuned-adm"}

// System runs one machine's services.
type System struct {
	machine *sim.Machine

	mu       sync.Mutex
	services map[string]*service
	// journal has every process that a unit has started, oldest first.
	journal []entry
}

type entry struct {
	unit    string
	process *sim.Process
}

// Install equips a machine. It does not last through a reboot.
func Install(m *sim.Machine) (*System, error) {
	s := &System{machine: m, services: map[string]*service{}}
	hosts := fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", m.IP, m.ID)
	err := errors.Join(
		installKernelFiles(m),
		m.ResolveNames(),
		m.WriteFile("/etc/hosts", []byte(hosts), 0o644),
		m.Provide(standIns+"systemctl", s.systemctl),
		m.Provide(standIns+"journalctl", s.journalctl),
	)
	for _, name := range []string{"apt-get", "apt", "dnf", "yum"} {
		if _, missing := exec.LookPath(name); missing == nil {
			err = errors.Join(err, m.WriteFile(standIns+name, packageManager, 0o755))
		}
	}
	for _, name := range ignored {
		err = errors.Join(err, m.WriteFile(standIns+name, []byte("#!/bin/sh\necho \"ec2sim: ignored: "+name+" $*\" >&2\n"), 0o755))
	}
	// Packages count on their directories in /run. Some lines fail here, and systemd may not be installed.
	_, shellErr := m.Shell("mkdir -m 1777 /run/lock; systemd-tmpfiles --create --prefix=/run || true")
	return s, errors.Join(err, shellErr, s.generate())
}

// Journal returns the output of the units whose names start with prefix, even after the machine has gone.
func (s *System) Journal(prefix string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var text strings.Builder
	for _, e := range s.journal {
		if output := e.process.Stdout() + e.process.Stderr(); output != "" && strings.HasPrefix(e.unit, prefix) {
			fmt.Fprintf(&text, "-- %s\n%s", e.unit, output)
		}
	}
	return text.String()
}

func (s *System) journalctl(args []string) (string, int) {
	for i, arg := range args {
		if name, found := strings.CutPrefix(arg, "--unit="); found {
			return s.Journal(unitName(name)), 0
		}
		if (arg == "-u" || arg == "--unit") && i+1 < len(args) {
			return s.Journal(unitName(args[i+1])), 0
		}
	}
	return s.Journal(""), 0
}
