//go:build interop

package interop

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// A node is a simulated machine whose loopback leads to moto and the mock. The simulator gives it
// only namespaces and a disk.
type node struct {
	*account
	machine  simtest.Driver
	disk     *sim.Volume
	identity document
	stopMock func()

	mu sync.Mutex
	// answered are the actions that moto has answered with success, and verdicts what it was spared.
	answered, verdicts []string
}

func newNode(t *testing.T, config, script string) *node {
	n := &node{account: newAccount(t, script), stopMock: func() {}}
	n.identity = document{InstanceID: n.member(t), Region: sim.Region, Zone: sim.Zone, IP: "10.0.0.8"}
	n.disk = &sim.Volume{ID: n.volume}
	cloud := simtest.NewCloud(t)
	must(t, cloud.AddVolume(n.disk))
	n.machine = simtest.Boot(t.Fatalf, cloud, cloud.Launch(nil), sim.MachineOptions{})
	n.machine.Write("/etc/nodeagent/config.yaml", strings.Replace(config, "ZONE_ID", n.zone, 1))
	n.listen(t, mockPort, forward(mockPort))
	n.listen(t, motoPort, n.beforeMoto(t))
	n.announce(t, notices{})
	return n
}

// announce restarts the mock, which also makes it forget the tokens that it gave out.
func (n *node) announce(t *testing.T, what notices) {
	n.stopMock()
	n.stopMock = startMock(t, n.identity, what)
}

func forward(port string) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: net.JoinHostPort(host, port)})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	return proxy
}

func (n *node) listen(t *testing.T, port string, handler http.Handler) {
	var listener net.Listener
	must(t, n.machine.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp4", net.JoinHostPort(host, port))
		return err
	}))
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	t.Cleanup(func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // it returns when the test ends
}

// beforeMoto passes moto's replies on as they are, and moves the disk when moto moves the volume.
// It answers only the two lifecycle calls, which moto lacks.
func (n *node) beforeMoto(t *testing.T) http.Handler {
	moto := forward(motoPort)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.mu.Lock() // moto does not lock its own tables
		defer n.mu.Unlock()
		body, _ := io.ReadAll(r.Body) // moto rejects a call that is cut short
		r.Body = io.NopCloser(bytes.NewReader(body))
		call, _ := url.ParseQuery(string(body))
		action := actionOf(r, call)
		switch action {
		case "CompleteLifecycleAction":
			n.verdicts = append(n.verdicts, fmt.Sprintln(call.Get("AutoScalingGroupName"), call.Get("LifecycleHookName"), call.Get("InstanceId"), call.Get("LifecycleActionResult")))
			fallthrough
		case "RecordLifecycleActionHeartbeat":
			fmt.Fprintf(w, "<%sResponse><%[1]sResult/></%[1]sResponse>", action)
			return
		}
		reply := httptest.NewRecorder()
		moto.ServeHTTP(reply, r)
		if reply.Code == http.StatusOK {
			n.answered = append(n.answered, action)
			if err := n.moveDisk(action, call.Get("Device")); err != nil {
				t.Error(err)
			}
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // the agent may have gone
	})
}

// actionOf names a call in any of AWS's protocols.
func actionOf(r *http.Request, form url.Values) string {
	if strings.Contains(r.URL.Path, "/rrset") {
		return "ChangeResourceRecordSets"
	}
	_, target, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	return cmp.Or(target, form.Get("Action"), "GetObject")
}

func (n *node) moveDisk(action, device string) error {
	switch action {
	case "AttachVolume":
		return n.machine.Plug(n.disk, device)
	case "DetachVolume":
		return n.machine.Unplug(n.disk)
	}
	return nil
}

// expectAnswered also starts the record afresh.
func (n *node) expectAnswered(t *testing.T, actions ...string) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, action := range actions {
		if !slices.Contains(n.answered, action) {
			t.Errorf("moto answered no %s, only %q", action, n.answered)
		}
	}
	n.answered = nil
}

func (n *node) awaitVerdict(t *testing.T, hook string) {
	t.Helper()
	want := fmt.Sprintln(group, hook, n.identity.InstanceID, "CONTINUE")
	n.machine.Until(want, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		i := slices.Index(n.verdicts, want)
		n.verdicts = n.verdicts[i+1:]
		return i >= 0
	})
}

func (n *node) start(t *testing.T, args string) *sim.Process {
	process := n.machine.Spawn(append([]string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + net.JoinHostPort(host, mockPort),
		"AWS_ENDPOINT_URL=http://" + net.JoinHostPort(host, motoPort),
		"AWS_ENDPOINT_URL_S3=http://" + net.JoinHostPort(host, motoPort),
	}, strings.Fields(args)...)...)
	t.Cleanup(func() {
		_ = process.Kill() // most have ended
		if process.ExitCode(); t.Failed() {
			t.Logf("%s:\n%s%s", args, process.Stderr(), process.Stdout())
		}
	})
	return process
}

// expect runs a command to its end, and looks for each text in its output.
func (n *node) expect(t *testing.T, args string, exit int, texts ...string) {
	t.Helper()
	process := n.start(t, args)
	n.machine.Exits(exit, process)
	output := strings.Join(strings.Fields(process.Stdout()+process.Stderr()), " ")
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%s did not print %q", args, text)
		}
	}
}
