//go:build vm

package vm

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

const (
	// serverAddress is all that a guest can reach. The image's /etc/nodeagent/environment names it too.
	serverAddress = "10.0.2.100"
	// patience bounds every wait. It allows for a boot under emulation on a busy computer.
	patience = 10 * time.Minute
)

// qemu is one boot of a guest, and a sim.Host.
type qemu struct {
	cmd     *exec.Cmd
	ended   chan struct{}
	console string
	shell   *channel

	mu      sync.Mutex
	monitor *channel
}

// A channel is a socket pair that carries lines to and from QEMU.
type channel struct {
	net.Conn
	lines *bufio.Reader
}

func newChannel() (ours *channel, theirs *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(pair[0]), "ours")
	defer file.Close()
	conn, err := net.FileConn(file)
	return &channel{conn, bufio.NewReader(conn)}, os.NewFile(uintptr(pair[1]), "theirs"), err
}

func (c *channel) line() (string, error) {
	if err := c.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	line, err := c.lines.ReadString('\n')
	return strings.TrimRight(line, "\r\n"), err
}

func serial(v *sim.Volume) string { return strings.Replace(v.ID, "-", "", 1) }

// accelerators offers KVM only with the CPU's help. Without that, some hosts have a /dev/kvm that opens,
// so that QEMU does not fall back, but on which an ordinary kernel hangs.
func accelerators() []string {
	if cpu, _ := os.ReadFile("/proc/cpuinfo"); regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) {
		return []string{"-accel", "kvm", "-accel", "tcg"}
	}
	return []string{"-accel", "tcg"}
}

// startQEMU boots from the first of disks, with serverAddress leading to a port on loopback.
// The console's output, and QEMU's own, are added to the file console.
func startQEMU(kernel, kernelOptions string, disks []*sim.Volume, port int, console string) (*qemu, error) {
	args := append(accelerators(),
		"-machine", "pc", "-m", "1024", "-nodefaults", "-display", "none", "-no-reboot",
		// With norandmaps, an emulator translates each program once, and not again at each start.
		"-kernel", kernel, "-append", "root=PARTUUID=0000da7a-01 rootwait rw console=ttyS0 loglevel=4 panic=-1 "+
			"norandmaps mitigations=off "+kernelOptions,
		"-serial", "stdio", "-device", "virtio-rng-pci",
		"-chardev", "socket,id=monitor,fd=3", "-mon", "monitor,mode=control",
		"-chardev", "socket,id=shell,fd=4", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell,name=shell",
		// Only the cmd form of guestfwd takes more than one connection.
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,ipv6=off,guestfwd=tcp:%s:80-cmd:nc.openbsd -N 127.0.0.1 %d", serverAddress, port),
		"-device", "virtio-net-pci,netdev=net,romfile=",
	)
	for _, v := range disks {
		args = append(args, "-blockdev", fmt.Sprintf("driver=file,node-name=%s,filename=%s,cache.no-flush=on", v.ID, v.Path()),
			"-device", fmt.Sprintf("nvme,id=%s,drive=%s,serial=%[1]s", serial(v), v.ID))
	}
	output, err := os.OpenFile(console, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	q := &qemu{cmd: exec.Command("qemu-system-x86_64", args...), ended: make(chan struct{}), console: console}
	for _, c := range []**channel{&q.monitor, &q.shell} {
		var theirs *os.File
		if *c, theirs, err = newChannel(); err != nil {
			return nil, err
		}
		defer theirs.Close()
		q.cmd.ExtraFiles = append(q.cmd.ExtraFiles, theirs)
	}
	q.cmd.Stdout, q.cmd.Stderr = output, output
	q.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := q.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = q.cmd.Wait() // a power cut is an ordinary end
		close(q.ended)
	}()
	return q, nil
}

type command struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments"`
}

type arguments struct {
	Driver   string `json:"driver,omitempty"`
	Node     string `json:"node-name,omitempty"`
	Filename string `json:"filename,omitempty"`
	ID       string `json:"id,omitempty"`
	Drive    string `json:"drive,omitempty"`
	Serial   string `json:"serial,omitempty"`
}

type reply struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Device string }
}

// tell sends commands to QEMU's monitor. A device_del is done once the guest has let the device go.
func (q *qemu) tell(commands ...command) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range commands {
		if err := json.NewEncoder(q.monitor).Encode(c); err != nil {
			return err
		}
		for answered, deleting := false, c.Execute == "device_del"; !answered || deleting; {
			line, err := q.monitor.line()
			var r reply
			if err == nil {
				err = json.Unmarshal([]byte(line), &r)
			}
			if r.Error != nil {
				err = errors.New(r.Error.Desc)
			}
			if err != nil {
				return fmt.Errorf("QEMU's %s: %w", c.Execute, err)
			}
			answered = answered || r.Return != nil
			deleting = deleting && (r.Event != "DEVICE_DELETED" || r.Data.Device != c.Arguments.ID)
		}
	}
	return nil
}

func (q *qemu) Plug(v *sim.Volume, _ string) error {
	return q.tell(command{"blockdev-add", arguments{Driver: "file", Node: v.ID, Filename: v.Path()}},
		command{"device_add", arguments{Driver: "nvme", ID: serial(v), Drive: v.ID, Serial: serial(v)}})
}

func (q *qemu) Unplug(v *sim.Volume) error {
	return q.tell(command{"device_del", arguments{ID: serial(v)}}, command{"blockdev-del", arguments{Node: v.ID}})
}

// Destroy loses whatever the guest has not written to its disks.
func (q *qemu) Destroy() {
	_ = q.cmd.Process.Kill() // it may be off already
	<-q.ended
	q.monitor.Close()
	q.shell.Close()
}

// awaitShell returns once the guest takes scripts.
func (q *qemu) awaitShell() error {
	if line, err := q.shell.line(); err != nil || line != "ready" {
		return fmt.Errorf("the guest did not come up: it said %q: %w", line, err)
	}
	return nil
}

// try runs a bash script as root, and returns its output and exit status.
func (q *qemu) try(script string) (output string, status int, err error) {
	if _, err := fmt.Fprintln(q.shell, base64.StdEncoding.EncodeToString([]byte(script))); err != nil {
		return "", 0, err
	}
	line, err := q.shell.line()
	if err != nil {
		return "", 0, err
	}
	code, encoded, _ := strings.Cut(line, " ")
	if status, err = strconv.Atoi(code); err != nil {
		return "", 0, err
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	return strings.TrimSpace(string(decoded)), status, err
}
