//go:build terraform

package terraform

import (
	"crypto/sha512"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"go.yaml.in/yaml/v3"
)

// texts would each be misread by HCL, YAML or a shell, if one of them took it for its own syntax.
var texts = []string{
	"00", "0750", "1e3", "null", "~", "no", "", "{node_id}", "'", `\'"\n`, "%s %{if} ${HOME} $(false) `false`",
	"a: b # c", " lead\n\ttab \n\n", "\n\ttab first", "crlf\r\n", "END_OF_CONFIG\nEOF\n---\n", "é 日本 🙂 \u0085\u2028",
	strings.Repeat("a long  line ", 12),
}

const hooks = `configure_cluster_node() { printf '%s\n' "${1}'s \\ é" $(echo '%{x}'); }
wait_for_healthy_cluster() {
	cat <<'END_OF_HOOKS'
END_OF_HOOKS
}`

var selectorKeys = []string{"nodeagent:cluster", "nodeagent:node_id", "nodeagent:volume"}

// TestCluster follows one state from its first apply until it has no volume left.
func TestCluster(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "cluster")
	r.Texts, r.Hooks = texts, hooks
	r.apply(t)
	created := r.state(t)
	full := created.cluster("full")

	t.Run("nodes", func(t *testing.T) { checkNodes(t, created) })
	t.Run("volumes", func(t *testing.T) { checkVolumes(t, created) })
	t.Run("text stays text", func(t *testing.T) { checkTexts(t, booted(t, full.Userdata["00"])) })
	t.Run("role", func(t *testing.T) {
		checkRole(t, created, "full")
		checkRole(t, created, "omitted")
		checkRole(t, created, "empty")
	})

	t.Run("a second plan is empty, even with another tool's tag on a volume", func(t *testing.T) {
		_, err := moto.ec2.CreateTags(t.Context(), &ec2.CreateTagsInput{
			Resources: []string{full.VolumeIDs["00/data"]}, Tags: []types.Tag{{Key: new("Backup Plan"), Value: new("daily")}},
		})
		check(t, err)
		r.expectSettled(t)
	})

	t.Run("no volume is destroyed", func(t *testing.T) {
		r.Without = []string{"01"}
		expectProblems(t, r.try(t, "plan", "-refresh=false"), `data["01/data"] has lifecycle.prevent_destroy`, `data["01/logs"] has lifecycle.prevent_destroy`)
	})

	t.Run("retiring a node touches no other", func(t *testing.T) {
		r.Without = []string{"01"}
		equal(t, "changes", r.applyWithout(t, "01/data", "01/logs"), sorted(untagged("01/data"), untagged("01/logs"), []string{
			`delete module.full.aws_autoscaling_group.node["01"]`,
			`delete module.full.aws_autoscaling_lifecycle_hook.launch["01"]`,
			`delete module.full.aws_autoscaling_lifecycle_hook.terminate["01"]`,
			`delete module.full.aws_launch_template.node["01"]`,
			`delete module.full.aws_network_interface.node["01"]`,
			`update module.full.aws_iam_role_policy.agent`,
		}))
	})

	t.Run("retiring the first of two volumes touches only its node", func(t *testing.T) {
		r.Without = []string{"01", "00/data"}
		equal(t, "changes", r.applyWithout(t, "00/data"), sorted(untagged("00/data"), []string{
			`update module.full.aws_autoscaling_group.node["00"]`,
			`update module.full.aws_launch_template.node["00"]`,
		}))
		equal(t, "the retired volume's tags", tagMap(volume(t, full.VolumeIDs["00/data"]).Tags),
			map[string]string{"Name": "full-00-data", "team": "storage", "Backup Plan": "daily"})
	})

	t.Run("a private_ip is given up in two applies", func(t *testing.T) { checkAddressRemoval(t, r) })

	t.Run("an existing cluster takes empty volumes, tags and files", func(t *testing.T) {
		r.Emptied = true
		for _, change := range r.applyWithout(t, "00/logs", "1e3/data", "1e3/logs") {
			if !strings.HasPrefix(change, "update module.full.") && !strings.HasPrefix(change, "delete module.full.aws_ec2_tag.") {
				t.Errorf("unexpected change: %s", change)
			}
		}
		emptied := r.state(t)
		config := booted(t, emptied.cluster("full").Userdata["00"]).config(t)
		equal(t, "volumes and files", len(config.Volumes)+len(config.Files), 0)
		equal(t, "tags", describeNode(t, "full-00").Tags, nodeTags("full", "00"))
		checkRole(t, emptied, "full")
		r.expectSettled(t)
	})
}

// checkAddressRemoval attaches the interface itself, as moto does not when a group launches an instance.
func checkAddressRemoval(t *testing.T, r *root) {
	t.Helper()
	id := only(t, "interfaces", r.state(t).find("module.full", "aws_network_interface")).ID
	attached, err := moto.ec2.AttachNetworkInterface(t.Context(), &ec2.AttachNetworkInterfaceInput{
		NetworkInterfaceId: &id, InstanceId: new(instanceOf(t, "full-00")), DeviceIndex: new(int32(1)),
	})
	check(t, err)
	r.Addresses = map[string]string{"00": "removed"}
	expectProblems(t, r.try(t, "plan", "-refresh=false"), "still uses "+id)

	r.Addresses["00"] = "released"
	equal(t, "changes", r.apply(t), []string{`update module.full.aws_autoscaling_group.node["00"]`, `update module.full.aws_launch_template.node["00"]`})
	equal(t, "the next instance's address", describeNode(t, "full-00").Address, "")

	_, err = moto.ec2.DetachNetworkInterface(t.Context(), &ec2.DetachNetworkInterfaceInput{AttachmentId: attached.AttachmentId})
	check(t, err)
	r.Addresses["00"] = "removed"
	equal(t, "changes", r.apply(t), []string{`delete module.full.aws_network_interface.node["00"]`})
}

// applyWithout retires volumes as the README says.
func (r *root) applyWithout(t *testing.T, volumes ...string) []string {
	t.Helper()
	args := []string{"state", "rm"}
	for _, key := range volumes {
		args = append(args, fmt.Sprintf("module.full.aws_ebs_volume.data[%q]", key))
	}
	r.must(t, args...)
	return r.apply(t)
}

func untagged(volume string) (changes []string) {
	for _, key := range append([]string{"cost:centre"}, selectorKeys...) {
		changes = append(changes, fmt.Sprintf(`delete module.full.aws_ec2_tag.volume["%s/%s"]`, volume, key))
	}
	return changes
}

func sorted(lists ...[]string) []string { return slices.Sorted(slices.Values(slices.Concat(lists...))) }

func checkTexts(t *testing.T, m machine) {
	t.Helper()
	equal(t, "hooks.sh", read(t, m.path("etc/nodeagent/hooks.sh")), hooks)
	config := m.config(t)
	if len(config.Files) != len(texts)+1 {
		t.Fatalf("got %d files, want %d", len(config.Files), len(texts)+1)
	}
	env := map[string]string{}
	for i, text := range texts {
		equal(t, config.Files[i].Path, config.Files[i].Content, text)
		env[fmt.Sprint("TEXT_", i)] = text
	}
	equal(t, "hooks.env", config.Hooks.Env, env)
}

// TestExamples expects the config that the simulator runs, which is each example's config.yaml.
func TestExamples(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "examples")
	r.apply(t)
	for _, name := range []string{"etcd", "kafka"} {
		var want agentConfig
		check(t, yaml.Unmarshal([]byte(read(t, "../examples/"+name+"/config.yaml")), &want))
		want.IMDS.MaxHopLimit = 1
		want.Hooks.Script = "/etc/nodeagent/hooks.sh"
		if name == "kafka" {
			want.Hooks.Env["KAFKA_SHA512"] = fmt.Sprintf("%x", sha512.Sum512([]byte("kafka")))
		}
		for _, id := range []string{"00", "01", "02"} {
			m := booted(t, r.state(t).cluster(name).Userdata[id])
			want.Volumes[0].Tags["nodeagent:node_id"] = id
			equal(t, "the config", m.config(t), want)
			equal(t, "hooks.sh", read(t, m.path(want.Hooks.Script)), read(t, "../examples/"+name+"/hooks.sh"))
			node := describeNode(t, name+"-"+id)
			equal(t, "size", node.MinDesiredMax, [3]int32{1, 1, 2})
			equal(t, "terminate hook", node.Hooks[want.Lifecycle.TerminateHook], terminateHook)
		}
		zone := only(t, "zones", r.state(t).find("module."+name, "aws_route53_zone"))
		equal(t, "names", slices.Sorted(maps.Keys(addresses(t, zone.ID))), []string{name + "-00", name + "-01", name + "-02"})
	}
}
