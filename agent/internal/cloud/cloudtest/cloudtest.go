// Package cloudtest gives a unit test the real SDK against the simulator's HTTP side, with no machine and no root.
package cloudtest

import (
	"net/http/httptest"
	"testing"

	"go.uber.org/zap"

	"nodeagent/agent/internal/cloud"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/volumes/poll"
)

// Account has one instance, which is launching in the group "db" with the hooks "launch" and "drain".
type Account struct {
	*sim.Cloud
	Instance *sim.Instance
	Metadata *cloud.Metadata
	Clients  *cloud.Clients
	Wait     poll.Waiter
}

// New points every endpoint at loopback.
func New(t *testing.T) Account {
	simulator := sim.NewCloud()
	instance := simulator.Launch(simulator.AddGroup(&sim.Group{Name: "db", LaunchHook: "launch", TerminateHook: "drain"}))
	server := httptest.NewServer(simulator.Handler(instance))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT": server.URL, "AWS_ENDPOINT_URL": server.URL,
		"AWS_CONFIG_FILE": "/dev/null", "AWS_SHARED_CREDENTIALS_FILE": "/dev/null", "AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
	metadata, err := cloud.NewMetadata()
	if err != nil {
		t.Fatal(err)
	}
	clients, err := cloud.New(t.Context(), metadata, cloud.Place{Region: sim.Region})
	if err != nil {
		t.Fatal(err)
	}
	return Account{simulator, instance, metadata, clients, poll.Waiter{Log: zap.NewNop().Sugar()}}
}
