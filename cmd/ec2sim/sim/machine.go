package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	// AgentPath is where a machine has the binary under test.
	AgentPath = "/usr/local/bin/nodeagent"
	// Endpoint is every AWS endpoint, on the machine's own loopback.
	Endpoint = "http://" + listenAddress

	listenAddress = "127.0.0.1:1338"
	rootDevice    = "/dev/xvda"
)

var errPoweredOff = errors.New("the machine is powered off")

// Machine is an instance made of private mount, PID, network, IPC and UTS namespaces. Its root
// filesystem is an overlay of this computer's, with every change going to its root volume.
type Machine struct {
	*Instance
	// Root is the root volume.
	Root *Volume

	cloud   *Cloud
	options MachineOptions

	// mu keeps the machine up while something is done inside it.
	mu     sync.Mutex
	inside *namespaces
	// listeners are the servers on its loopback.
	listeners []io.Closer
	// loopControl is opened outside, since the machine's /dev has none.
	loopControl *os.File
	disks       []*disk
}

// MachineOptions say how to boot.
type MachineOptions struct {
	// Agent is the path of a nodeagent binary.
	Agent string
	// Xen presents volumes as xvd disks with no serial, in place of NVMe.
	Xen bool
	// Root is another machine's root volume, to boot from as from a baked image.
	Root *Volume
}

// Boot gives an instance a running machine, with nothing started on it.
func (c *Cloud) Boot(instance *Instance, options MachineOptions) (*Machine, error) {
	m := &Machine{Instance: instance, Root: options.Root, cloud: c, options: options}
	var err error
	if m.options.Agent, err = filepath.Abs(options.Agent); err != nil {
		return nil, err
	}
	if m.Root == nil {
		m.Root = &Volume{Zone: instance.Zone, Size: 4 << 30, DeleteOnTermination: true}
		if err := c.AddVolume(m.Root); err != nil {
			return nil, err
		}
		mkfs := exec.CommandContext(context.Background(), "mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init,lazy_journal_init", m.Root.Path())
		if output, err := mkfs.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("mkfs.ext4, from e2fsprogs: %w: %s", err, output)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.powerOn(options.Root == nil); err != nil {
		m.powerOff()
		return nil, err
	}
	var ended bool
	c.With(func() {
		if ended = instance.ending; !ended {
			instance.Host = m
			m.Root.record(attachment{holder: instance, device: rootDevice, state: "attached"})
		}
	})
	if ended {
		m.powerOff()
		return nil, errPoweredOff
	}
	return m, nil
}

func (m *Machine) powerOn(fresh bool) (err error) {
	if m.inside, err = newNamespaces(); err != nil {
		return err
	}
	if m.loopControl, err = os.OpenFile("/dev/loop-control", os.O_RDWR, 0); err != nil {
		return fmt.Errorf("the simulator needs loop devices: %w", err)
	}
	return m.inside.enter(func() error {
		if err := m.layRoot(fresh); err != nil {
			return fmt.Errorf("lay out the machine's filesystems: %w", err)
		}
		if err := raiseLoopback(); err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp4", listenAddress)
		if err != nil {
			return err
		}
		server := &http.Server{Handler: m.cloud.Handler(m.Instance), ReadHeaderTimeout: time.Minute}
		m.listeners = append(m.listeners, server)
		go server.Serve(listener) //nolint:errcheck // it returns when the machine powers off
		return nil
	})
}

// powerOff returns the disks that were plugged in.
func (m *Machine) powerOff() []*disk {
	if m.inside == nil {
		return nil
	}
	for _, listener := range m.listeners {
		listener.Close()
	}
	m.inside.close()
	m.loopControl.Close()
	disks := m.disks
	m.inside, m.disks, m.listeners = nil, nil, nil
	for _, d := range disks {
		d.awaitUnmount()
		d.close()
	}
	return disks
}

// Destroy kills every process. The kernel unmounts cleanly, so unlike a power cut it loses no writes.
func (m *Machine) Destroy() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.powerOff()
}

// Reboot keeps the root volume and the attachments. The NVMe numbers come back in reverse order.
func (m *Machine) Reboot() error { return m.restart(func(*Volume) error { return nil }) }

// restart hands each disk but the root to whileUnplugged.
func (m *Machine) restart(whileUnplugged func(*Volume) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	disks := m.powerOff()
	if err := m.powerOn(false); err != nil {
		return err
	}
	for _, d := range slices.Backward(disks[1:]) {
		if err := errors.Join(whileUnplugged(d.volume), m.plug(d.volume, d.device)); err != nil {
			return err
		}
	}
	return nil
}

// Do runs work inside the machine. Any goroutine that work starts is outside it.
func (m *Machine) Do(work func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inside == nil {
		return errPoweredOff
	}
	return m.inside.enter(work)
}

// WriteFile writes a file inside the machine, with the directories that lead to it.
func (m *Machine) WriteFile(path string, content []byte, mode fs.FileMode) error {
	return m.Do(func() error { return writeFile(path, string(content), mode) })
}

func writeFile(path, content string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), mode)
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
