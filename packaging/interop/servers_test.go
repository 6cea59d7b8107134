//go:build interop

package interop

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"nodeagent/cmd/ec2sim/simtest"
)

// `make test-interop` gives the test a network of its own, so these ports are free.
const (
	host     = "127.0.0.1"
	motoPort = "5000"
	mockPort = "5001"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs the program that a variable names, and returns once it listens.
func serve(t *testing.T, variable, port string, args ...string) (stop func()) {
	if os.Getenv(variable) == "" {
		t.Fatalf("%s is not set; run this test with `make test-interop`", variable)
	}
	server := exec.CommandContext(t.Context(), os.Getenv(variable), args...)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig follows the thread that starts the process, and the simulator throws threads away.
		runtime.LockOSThread()
		defer close(ended)
		started <- server.Start()
		_ = server.Wait() // it ends by being killed
	}()
	must(t, <-started)
	stop = func() {
		_ = server.Process.Kill() // it may be stopped already
		<-ended
	}
	t.Cleanup(stop)
	simtest.Fatalf(t.Fatalf).Until(variable+" to listen", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", net.JoinHostPort(host, port))
		return err == nil && conn.Close() == nil
	})
	return stop
}

// mockConfig is the part of amazon-ec2-metadata-mock's settings that differs from its defaults.
type mockConfig struct {
	Metadata struct {
		Paths struct {
			NameTag string `json:"tags-instance-name,omitempty"`
			TestTag string `json:"tags-instance-test"`
		} `json:"paths"`
		Values struct {
			TestTag string `json:"tags-instance-test"`
		} `json:"values"`
	} `json:"metadata"`
	Dynamic struct {
		Values struct {
			Document document `json:"instance-identity-document"`
		} `json:"values"`
	} `json:"dynamic"`
}

type document struct {
	InstanceID string `json:"instanceId"`
	Region     string `json:"region"`
	Zone       string `json:"availabilityZone"`
	IP         string `json:"privateIp"`
}

// notices say what the mock announces. Its zero value is an instance in service, with its tags.
type notices struct{ spot, terminated, tagsOff bool }

func startMock(t *testing.T, instance document, n notices) (stop func()) {
	var config mockConfig
	config.Dynamic.Values.Document = instance
	// The mock has two tags, and no way to add or drop one but to move its path.
	config.Metadata.Paths.TestTag, config.Metadata.Values.TestTag = "/latest/meta-data/tags/instance/node_id", nodeID
	if n.tagsOff {
		config.Metadata.Paths.NameTag, config.Metadata.Paths.TestTag = "/latest/meta-data/unused-1", "/latest/meta-data/unused-2"
	}
	text, err := json.Marshal(config)
	must(t, err)
	path := filepath.Join(t.TempDir(), "mock.json")
	must(t, os.WriteFile(path, text, 0o600))
	delay := map[bool]string{true: "0", false: "3600"}
	return serve(t, "METADATA_MOCK", mockPort, "--imdsv2", "--hostname", host, "--port", mockPort, "--config-file", path,
		"--mock-delay-sec", delay[n.spot], "--asg-termination-delay-sec", delay[n.terminated])
}
