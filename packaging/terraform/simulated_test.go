//go:build terraform

package terraform

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

type simulatedNode struct{ simtest.Driver }

func simulatedRole(t *testing.T, s state, role string) (policy *sim.Policy) {
	t.Helper()
	check(t, json.Unmarshal([]byte(rolePolicy(t, s, "features", role)), &policy))
	return policy
}

// simulate takes node 00 of the features cluster through every call that it makes, with the config and
// tags that the module gave it. Unlike moto, the simulator enforces the role.
func simulate(t *testing.T, rendered machine, s state, policy *sim.Policy) simulatedNode {
	t.Helper()
	cloud := simtest.NewCloud(t)
	cloud.Parameters = map[string]string{"/db/00/password": "own", "/db/01/password": "peer's", "plain": "2", "/aws/reference/secretsmanager/db/00/token": "6"}
	cloud.Secrets = map[string]string{"db/00/key": `{"key": "3"}`, "shared": "4"}
	cloud.Objects = map[string][]byte{"keys/00/a": []byte("5")}
	check(t, cloud.AddVolume(&sim.Volume{Tags: tagMap(volume(t, s.cluster("features").VolumeIDs["00/data"]).Tags)}))
	group := &sim.Group{Name: "features-00", Tags: describeNode(t, "features-00").Tags, Policy: policy, LaunchHook: "nodeagent-launch", TerminateHook: "nodeagent-terminate"}
	group.Tags["rack"] = "a"
	n := simulatedNode{simtest.Boot(t.Fatalf, cloud, cloud.Launch(cloud.AddGroup(group)), sim.MachineOptions{})}
	// Backups expire soon, and the simulator's parameters have no versions.
	adapt := strings.NewReplacer(`"6h"`, `"1s"`, `"keep": 28`, `"keep": 1`, `"keep": 7`, `"keep": 1`, `"keep_daily": 14`, "", `"keep_weekly": 8`, "", `"keep_monthly": 12`, "", "plain:1", "plain", ":AWSCURRENT", "")
	n.Write("/etc/nodeagent/config.yaml", adapt.Replace(read(t, rendered.path("etc/nodeagent/config.yaml"))))

	n.Exits(0, n.Spawn("nodeagent", "run"))
	n.Exits(0, n.Spawn("nodeagent", "backup"))
	watch := n.Spawn("nodeagent", "watch")
	n.Until("the status tag, a deleted backup and a copy", func() (done bool) {
		if log := watch.Stderr(); strings.Contains(log, "UnauthorizedOperation") {
			t.Fatal(log)
		}
		cloud.With(func() { done = strings.HasPrefix(n.Tags["nodeagent:status"], "healthy ") })
		all := cloud.Snapshots()
		atHome := slices.DeleteFunc(slices.Clone(all), func(s *sim.Snapshot) bool { return s.Region != "" })
		return done && len(atHome) < len(all) && cloud.Count("CreateSnapshots") > len(atHome) && cloud.Count("DeleteSnapshot") > 0
	})
	check(t, watch.Kill())
	n.Wait(watch)
	n.Exits(0, n.Spawn("nodeagent", "detach"))
	cloud.With(func() {
		equal(t, "verdicts", n.Verdicts, []string{"CONTINUE"})
		equal(t, "the name's address", cloud.Records["db-00.features.internal"].Value, n.IP)
	})
	return n
}

// readPeerSecret returns what doctor says of another node's secret.
func (n simulatedNode) readPeerSecret() string {
	n.Write("/run/peer.yaml", `files: [{path: /run/peer, source: "ssm:///db/01/password"}]`)
	return n.Sh("{ nodeagent doctor --config /run/peer.yaml || true; } | grep -e /run/peer: -e ssm:///db/01")
}
