//go:build vm

package vm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A packageManager gives the guest's commands for one kind of package. They run in /run.
type packageManager struct{ upgrade, remove string }

var (
	dpkg = packageManager{
		upgrade: `dpkg-deb --raw-extract nodeagent_amd64.deb next
			sed -i 's/^Version: /&1:/' next/DEBIAN/control
			sed -i 's/^Description=.*/Description=upgraded/' next/usr/lib/systemd/system/*
			dpkg-deb -Znone --build next next.deb
			dpkg --install next.deb`,
		remove: "dpkg --purge nodeagent",
	}
	rpm = packageManager{upgrade: guestRPM + "--upgrade next.rpm", remove: guestRPM + "--erase nodeagent"}
)

// guestRPM ignores dependencies, since Debian's own packages are not in rpm's database.
const guestRPM = "rpm --dbpath /run/rpmdb --nodeps "

func upgradeAndRemoveDeb(t *testing.T, n *node) {
	n.run(t, "cd /run; curl -fsSO http://"+serverAddress+"/dist/nodeagent_amd64.deb")
	upgradeAndRemove(t, n, dpkg)
}

func installUpgradeAndRemoveRPM(t *testing.T, n *node) {
	buildNextRPM(t, filepath.Join(n.served, "next.rpm"))
	n.run(t, "cd /run; curl -fsS -O http://"+serverAddress+"/dist/nodeagent_amd64.rpm -O http://"+serverAddress+"/served/next.rpm")
	install(t, n, guestRPM+"--install nodeagent_amd64.rpm")
	upgradeAndRemove(t, n, rpm)
}

// buildNextRPM makes a later version, whose units are described as "upgraded".
func buildNextRPM(t *testing.T, target string) {
	onHost(t, "bash", "-ec", `cd ../..; cp -r --parents bin/share dist/nodeagent-linux-amd64 nfpm.yaml packaging "$1"; cd "$1"
		sed -i 's/^Description=.*/Description=upgraded/' packaging/systemd/*
		GOARCH=amd64 PACKAGE_VERSION=999 "$2" package --packager rpm --target "$3"`, "bash", t.TempDir(), os.Getenv("NFPM"), target)
}

// install expects the units to be enabled and not started, and then starts watch.
func install(t *testing.T, n *node, command string) {
	n.run(t, "cd /run; "+command)
	n.expect(t, "systemctl is-enabled "+allUnits, "enabled", "enabled", "enabled")
	n.expectStates(t, "inactive", watchUnit)
	n.run(t, "systemctl start "+watchUnit)
}

func upgradeAndRemove(t *testing.T, n *node, manager packageManager) {
	// Any restart changes an invocation id, and a mount made again comes with a line in the kernel's log.
	const snapshot = `systemctl show -p ActiveState,MainPID,InvocationID db
		grep /srv/ /proc/self/mountinfo /etc/fstab
		dmesg | grep -cE 'XFS|EXT4'
		ps -o pid=,comm= $(cat /run/hook-daemon.pid)`
	const agentUnits = "systemctl show -p ActiveState,InvocationID " + allUnits
	before, unitsBefore := strings.Fields(n.run(t, snapshot)), strings.Fields(n.run(t, agentUnits))

	n.run(t, "cd /run; systemctl --no-reload disable "+watchUnit+"\n"+manager.upgrade)
	n.expect(t, "systemctl show --value -p Description "+allUnits, "upgraded", "upgraded", "upgraded")
	n.expect(t, "systemctl is-enabled "+allUnits, "enabled", "enabled", "disabled")
	n.expect(t, snapshot, before...)
	n.expect(t, agentUnits, unitsBefore...)

	n.run(t, "systemctl --no-reload enable "+watchUnit+"; "+manager.remove+"; systemctl daemon-reload")
	n.expect(t, snapshot, before...)
	n.expect(t, "find /usr/bin /usr/lib/systemd /etc/systemd -name 'nodeagent*'")
	n.expectStates(t, "inactive", watchUnit)
	n.run(t, "test -s /etc/nodeagent/config.yaml -a -s /var/lib/nodeagent/state.json")
}
