package sim

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// SwitchIP is the address of the machine that the others connect to.
const SwitchIP = "10.255.255.254"

// Network holds the addresses of connected machines.
var Network = netip.MustParsePrefix("10.0.0.0/8")

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// BecomeSwitch makes the machine the hub of a private Network, which leads nowhere else.
func (m *Machine) BecomeSwitch() error {
	_, err := m.Shell("ip link add switch up address 02:00:00:00:00:01 type bridge; ip address add " + SwitchIP + "/8 dev switch")
	return err
}

// Connect gives the machine its own address on a switch's network.
func (m *Machine) Connect(hub *Machine) error {
	var network *os.File
	if err := hub.Do(func() (err error) {
		network, err = os.Open("/proc/1/ns/net")
		return err
	}); err != nil {
		return err
	}
	defer network.Close()
	// A replacement gets the same MAC address, as it does with a fixed network interface.
	port, ip := "port"+m.ID[len(m.ID)-8:], net.ParseIP(m.IP).To4()
	link := exec.CommandContext(context.Background(), "bash", "-ec", fmt.Sprintf(
		"ip link add eth0 up address %s type veth peer name %s netns /proc/self/fd/3; ip address add %s/8 dev eth0",
		net.HardwareAddr(append([]byte{2, 0}, ip...)), port, ip))
	link.ExtraFiles = []*os.File{network}
	if err := m.Do(func() error {
		if output, err := link.CombinedOutput(); err != nil {
			return fmt.Errorf("ip, from iproute2: %w: %s", err, output)
		}
		return nil
	}); err != nil {
		return err
	}
	_, err := hub.Shell("ip link set " + port + " up master switch")
	return err
}

// Dial connects from inside the machine. The address must be numeric.
func (m *Machine) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	m.mu.Lock()
	inside := m.inside
	m.mu.Unlock()
	if inside == nil {
		return nil, errPoweredOff
	}
	// Unlike Do, this holds neither the lock nor the mounts while it waits for a peer that is down.
	err = inside.enterOnly(unix.CLONE_NEWNET, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
