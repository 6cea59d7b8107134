//go:build interop

// Package interop runs the agent against two AWS stand-ins that others wrote, moto and
// amazon-ec2-metadata-mock, so that it and the simulator cannot share a misreading of AWS unnoticed.
package interop

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/cmd/ec2sim/sim"
)

const config = `
timeout: 30s
imds: {enforce: true}
volumes:
  - {device: /dev/sdf, tags: {Name: "data-{node_id}"}, mount: /srv/data}
hooks: {script: "s3://cluster/db/hooks 1+1.sh"}
lifecycle: {launch_hook: launch, terminate_hook: drain}
health: {check: test ! -e /srv/data/broken, every: 1s, failures: 1, publish: true}
dns: {zone_id: ZONE_ID, name: "db-{node_id}.example.internal", ttl: 7s}
files:
  - {path: /etc/db/password, source: "ssm:///db/{node_id}/password"}
  - {path: /etc/db/token, source: "secretsmanager://db/token"}
  - {path: /etc/db/key, source: "secretsmanager://db/key"}
`

const script = `
configure_cluster_node() { echo "$1 $2 $INSTANCE_ID $AVAILABILITY_ZONE $ASG_NAME $VOLUME_ID" >/srv/data/hello; }
wait_for_healthy_cluster() { test -s /srv/data/hello; }
drain_cluster_node() { echo drained >>/srv/data/drains; }
`

// TestLifeOfANode is one story, since moto is slow to start.
func TestLifeOfANode(t *testing.T) {
	n := newNode(t, config, script)
	expectIMDSv1Refused(t)
	for _, step := range []func(*testing.T, *node){fetchAgent, enforceHopLimit, lookOnly, launch, missSecrets, publish, leave, readTagsFromEC2, roll} {
		if step(t, n); t.Failed() {
			return
		}
	}
}

// Without this, the rest would not show that the agent speaks IMDSv2.
func expectIMDSv1Refused(t *testing.T) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+net.JoinHostPort(host, mockPort)+"/latest/dynamic/instance-identity/document", nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		t.Fatalf("the mock answers a request without a token with %s", response.Status)
	}
}

// fetchAgent runs the userdata as far as its checksum.
func fetchAgent(t *testing.T, n *node) {
	userdata, err := os.ReadFile("../userdata/userdata.sh")
	must(t, err)
	download, _, found := strings.Cut(string(userdata), "\ncase $file in\n")
	if !found {
		t.Fatal("cannot find where the userdata installs the agent")
	}
	n.machine.Write("/run/userdata", strings.Replace(download, "\nset -euo pipefail\n",
		fmt.Sprintf("\nurl='s3://cluster/db/agent 1+1' sha256=%x\nset -euo pipefail\n", sha256.Sum256([]byte(agentBytes))), 1))
	n.expect(t, "bash /run/userdata", 0)
	n.expectAnswered(t, "GetObject")
}

func enforceHopLimit(t *testing.T, n *node) {
	n.setHopLimit(t, n.identity.InstanceID, 2)
	n.expect(t, "nodeagent attach", 1, "the metadata hop limit is 2")
	n.setHopLimit(t, n.identity.InstanceID, 1)
}

func lookOnly(t *testing.T, n *node) {
	n.expect(t, "nodeagent run --dry-run", 0, n.volume)
	n.expect(t, "nodeagent doctor", 0, "pass credentials: from EC2RoleProvider", "pass volume data: ec2:AttachVolume: allowed",
		"pass lifecycle hook launch", "pass lifecycle hook drain")
	n.expectAnswered(t, "DescribeInstances", "DescribeVolumes", "DescribeLifecycleHooks")
	n.expectAttachment(t, "")
	if records := n.records(t); len(records) > 0 {
		t.Errorf("looking made the records %q", records)
	}
}

func launch(t *testing.T, n *node) {
	id := n.identity
	n.expect(t, "nodeagent run", 0)
	n.awaitVerdict(t, "launch")
	n.expectAnswered(t, "DescribeAutoScalingInstances", "GetObject", "AttachVolume", "GetParameter", "GetSecretValue", "ChangeResourceRecordSets")
	n.expectAttachment(t, id.InstanceID+" /dev/sdf")
	n.expect(t, "cat /srv/data/hello", 0, strings.Join([]string{nodeID, id.IP, id.InstanceID, id.Zone, group, n.volume}, " "))
	if got, want := n.records(t), []string{"db-08.example.internal. 7 " + id.IP}; !slices.Equal(got, want) {
		t.Errorf("moto has the records %q, want %q", got, want)
	}
	for name, secret := range map[string]string{"password": password, "token": token, "key": binaryKey} {
		n.expect(t, "base64 /etc/db/"+name, 0, base64.StdEncoding.EncodeToString([]byte(secret)))
		n.expect(t, "stat --format=%a /etc/db/"+name, 0, "600")
	}
}

func missSecrets(t *testing.T, n *node) {
	for _, source := range []string{"ssm:///db/missing", "secretsmanager://db/missing"} {
		n.machine.Write("/run/missing.yaml", `files: [{path: /etc/db/missing, source: "`+source+`"}]`)
		n.expect(t, "nodeagent doctor --config /run/missing.yaml", 1, source, "NotFound")
	}
}

func publish(t *testing.T, n *node) {
	const nodes = "AWS_REGION=" + sim.Region + " nodeagent nodes --cluster db"
	await := func(state string) {
		n.machine.Until("the state "+state, func() bool { return strings.HasPrefix(n.status(t, n.identity.InstanceID), state+" ") })
	}
	watch := n.start(t, "nodeagent watch")
	n.machine.Sh("touch /srv/data/broken")
	await("unhealthy")
	n.expect(t, nodes, 1, group, n.identity.InstanceID, "InService", "unhealthy")
	n.machine.Sh("rm /srv/data/broken")
	await("healthy")
	n.expect(t, nodes, 0, group, n.identity.InstanceID, "InService", " healthy")
	n.expectAnswered(t, "CreateTags", "DescribeAutoScalingGroups", "DescribeInstances")
	must(t, watch.Kill())
	n.machine.Wait(watch)
}

func leave(t *testing.T, n *node) {
	for i, notice := range []notices{{spot: true}, {terminated: true}} {
		watch := n.start(t, "nodeagent watch")
		n.machine.Until("watch to start", func() bool { return strings.Contains(watch.Stderr(), "watching for") })
		n.expectAttachment(t, n.identity.InstanceID+" /dev/sdf")
		n.announce(t, notice)
		n.awaitVerdict(t, "drain")
		n.expectAnswered(t, "DetachVolume")
		n.expectAttachment(t, "")
		must(t, watch.Kill())
		<-watch.Done

		n.announce(t, notices{})
		n.expect(t, "nodeagent attach", 0)
		n.expect(t, "grep --count drained /srv/data/drains", 0, strconv.Itoa(i+1))
	}
}

func readTagsFromEC2(t *testing.T, n *node) {
	n.announce(t, notices{tagsOff: true})
	n.expect(t, "nodeagent detach", 0, `node "`+nodeID+`"`)
	n.expectAnswered(t, "DescribeTags", "DetachVolume")
	n.expectAttachment(t, "")
}

func roll(t *testing.T, n *node) {
	const command = "AWS_REGION=" + sim.Region + " nodeagent roll --soak 0 --timeout 30s " + group
	_, err := n.ec2.CreateLaunchTemplateVersion(t.Context(), &ec2.CreateLaunchTemplateVersionInput{
		LaunchTemplateId: n.template, SourceVersion: new("1"),
		LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: new(image), InstanceType: types.InstanceTypeM5Xlarge},
	})
	must(t, err)
	n.expect(t, command, 0, "replaced")
	n.expectAnswered(t, "DescribeAutoScalingGroups", "DescribeLaunchTemplates", "TerminateInstanceInAutoScalingGroup")
	if n.member(t) == n.identity.InstanceID {
		t.Error("the group still has its first instance")
	}
}

func (n *node) expectAttachment(t *testing.T, want string) {
	t.Helper()
	if got := n.attachment(t); got != want {
		t.Errorf("moto has the volume at %q, want %q", got, want)
	}
}
