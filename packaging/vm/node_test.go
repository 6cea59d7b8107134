//go:build vm

package vm

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// A node is an Auto Scaling group of one in an account of its own, and its present instance.
type node struct {
	*qemu
	cloud           *sim.Cloud
	group           *sim.Group
	instance        *sim.Instance
	root, data, log *sim.Volume
	port            int
	// served is a directory that the guest can fetch from, as /served/.
	served string
	// withoutCloudInit halves the time of a boot.
	withoutCloudInit bool
	// owner is the test that the node lasts for.
	owner *testing.T
}

func newNode(t *testing.T, id string) *node {
	n := &node{cloud: simtest.NewCloud(t), served: t.TempDir(), owner: t}
	n.group = n.cloud.AddGroup(&sim.Group{Name: "db-" + id, Tags: map[string]string{"node_id": id}, LaunchHook: "launch", TerminateHook: "drain"})
	return n
}

// newID keeps ids apart, since each sim.Cloud counts from one.
func newID(kind string) string {
	id := make([]byte, 8)
	rand.Read(id)
	return fmt.Sprintf("%s-0%x", kind, id)
}

func (n *node) addVolume(t *testing.T, name string) *sim.Volume {
	v := &sim.Volume{ID: newID("vol"), Tags: map[string]string{"Name": name + "-" + n.group.Tags["node_id"]}}
	must(t, n.cloud.AddVolume(v))
	return v
}

func (n *node) addVolumes(t *testing.T) {
	n.data, n.log = n.addVolume(t, "data"), n.addVolume(t, "log")
}

// launch boots a new instance from a copy of a root disk.
func (n *node) launch(t *testing.T, image, userdata string) {
	instance := n.cloud.Launch(n.group)
	n.cloud.With(func() { instance.ID = newID("i") })
	n.instance, n.root = instance, n.addVolume(t, "root")
	onHost(t, "cp", "--sparse=always", image, n.root.Path())
	must(t, n.cloud.Attach(n.root, instance, "/dev/xvda"))

	mux := http.NewServeMux()
	mux.Handle("/", n.cloud.Handler(instance))
	mux.Handle("/dist/", http.StripPrefix("/dist/", http.FileServer(http.Dir(dist))))
	mux.Handle("/served/", http.StripPrefix("/served/", http.FileServer(http.Dir(n.served))))
	for name, content := range map[string]string{"meta-data": "instance-id: " + instance.ID, "user-data": userdata, "vendor-data": ""} {
		mux.HandleFunc("/seed/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, content) })
	}
	server := httptest.NewServer(mux)
	n.owner.Cleanup(server.Close)
	n.port = server.Listener.Addr().(*net.TCPAddr).Port
	n.powerOn(t)
}

// powerOn returns once the guest takes scripts. The volumes follow the root disk in the order given.
func (n *node) powerOn(t *testing.T, volumes ...*sim.Volume) {
	started, kernelOptions := time.Now(), "ds=nocloud-net;s=http://"+serverAddress+"/seed/"
	if n.withoutCloudInit {
		kernelOptions = "systemd.mask=cloud-init.target"
	}
	q, err := startQEMU(imageFile(t, "vmlinuz"), kernelOptions, append([]*sim.Volume{n.root}, volumes...), n.port, filepath.Join(n.owner.TempDir(), "console"))
	must(t, err)
	n.qemu = q
	n.owner.Cleanup(q.Destroy)
	n.cloud.With(func() { n.instance.Host = q })
	must(t, q.tell(command{Execute: "qmp_capabilities"}))
	must(t, q.awaitShell())
	t.Logf("%s is up after %s", n.instance.ID, time.Since(started).Round(time.Second))
}

// awaitJobs waits until systemd has nothing left to start.
func (n *node) awaitJobs(t *testing.T) {
	t.Helper()
	n.await(t, `test -z "$(systemctl list-jobs --no-legend)"`)
}

// shutDown goes through systemd's whole shutdown, after which QEMU exits.
func (n *node) shutDown(t *testing.T) {
	n.run(t, "systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
	select {
	case <-n.ended:
	case <-time.After(patience):
		t.Fatal("the guest does not shut down")
	}
}

// step is t.Run, and shows the guest's side of a failure.
func (n *node) step(t *testing.T, name string, test func(*testing.T, *node)) bool {
	return t.Run(name, func(t *testing.T) {
		defer func() {
			if t.Failed() && n.qemu != nil {
				journal, _, err := n.try("systemctl list-jobs; journalctl --boot --no-pager --lines 100")
				t.Logf("the console:\n%s\nthe jobs and the journal (%v):\n%s", n.consoleText(t), err, journal)
			}
		}()
		test(t, n)
	})
}

func (n *node) consoleText(t *testing.T) string { return readFile(t, n.console) }

// run requires a script to succeed in the guest.
func (n *node) run(t *testing.T, script string) string {
	t.Helper()
	output, status, err := n.try(script)
	if err != nil || status != 0 {
		t.Fatalf("`%s` exited with %d (%v):\n%s", script, status, err, output)
	}
	return output
}

// expect compares the words that a script prints.
func (n *node) expect(t *testing.T, script string, want ...string) {
	t.Helper()
	if got := n.run(t, script); !slices.Equal(strings.Fields(got), want) {
		t.Errorf("`%s` printed %q, want %q", script, got, want)
	}
}

// await runs a script until it succeeds.
func (n *node) await(t *testing.T, script string) {
	t.Helper()
	eventually(t, script, func() bool {
		_, status, err := n.try(script)
		must(t, err)
		return status == 0
	})
}

func (n *node) expectStates(t *testing.T, state string, units ...string) {
	t.Helper()
	all := strings.Join(units, " ")
	n.expect(t, "systemctl show --value -p ActiveState "+all, slices.Repeat([]string{state}, len(strings.Fields(all)))...)
}

func (n *node) verdicts() (verdicts string) {
	n.cloud.With(func() { verdicts = strings.Join(n.instance.Verdicts, " ") })
	return verdicts
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for: %s", patience, what)
		}
	}
}

func imageFile(t *testing.T, name string) string {
	dir := os.Getenv("VM_IMAGE")
	if dir == "" {
		t.Fatal("VM_IMAGE is not set; run this test with `make test-vm`, which builds the image")
	}
	return filepath.Join(dir, name)
}
