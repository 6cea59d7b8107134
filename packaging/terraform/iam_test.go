//go:build terraform && iam

package terraform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

const (
	allowed = "Allowed"
	denied  = "ImplicitlyDenied"
	// IAM's limits, in characters without white space.
	managedLimit, inlineLimit = 6144, 10240
)

// verdicts are what a policy should say of some requests, by a name for each.
type verdicts map[string]expectation

type expectation struct {
	request
	verdict string
}

func (v verdicts) add(verdict, what string, calls map[string]request) verdicts {
	for name, call := range calls {
		v[what+": "+name] = expectation{call, verdict}
	}
	return v
}

// judge has the outside evaluator decide. A policy that it finds invalid gets its errors in place of a verdict.
func (v verdicts) judge(t *testing.T, policy string) {
	t.Helper()
	names := slices.Sorted(maps.Keys(v))
	input := struct {
		Policy   json.RawMessage
		Requests []request
	}{Policy: []byte(policy)}
	for _, name := range names {
		input.Requests = append(input.Requests, v[name].request)
	}
	text, err := json.Marshal(input)
	check(t, err)
	cmd := exec.CommandContext(t.Context(), "node", setting(t, "IAM_EVALUATOR"))
	cmd.Stdin, cmd.Stderr = bytes.NewReader(text), t.Output()
	output, err := cmd.Output()
	check(t, err)
	var got []string
	check(t, json.Unmarshal(output, &got))
	for i, name := range names {
		if got[i] != v[name].verdict {
			t.Errorf("%s is %s, want %s: %v", name, got[i], v[name].verdict, v[name].request)
		}
	}
	t.Logf("%d verdicts on a policy of %d characters", len(got), size(t, policy))
}

func size(t *testing.T, policy string) int {
	t.Helper()
	var compact bytes.Buffer
	check(t, json.Compact(&compact, []byte(policy)))
	return compact.Len()
}

func expectToFit(t *testing.T, policy string, limit int) {
	t.Helper()
	if got := size(t, policy); got > limit {
		t.Errorf("the policy has %d characters, and IAM takes %d", got, limit)
	}
}

// confined is what every role of the cluster should say.
func confined() verdicts {
	return verdicts{}.add(allowed, "own", self.calls()).add(allowed, "common", commonCalls()).add(denied, "another cluster's", neighbour.calls()).add(denied, "abuse", abuses())
}

// starting keeps the calls whose names have one of the prefixes.
func starting(calls map[string]request, prefixes ...string) map[string]request {
	maps.DeleteFunc(calls, func(name string, _ request) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	return calls
}

// printPolicy gives the policy and the warnings for a config with every feature.
func printPolicy(t *testing.T, volumes int, selector func(int) string, group string, args ...string) (policy, warnings string) {
	t.Helper()
	config := "volumes:\n"
	for i := range volumes {
		config += fmt.Sprintf("  - {device: /dev/xvdb%c, %s}\n", 'a'+i, selector(i))
	}
	config += `
files:
  - {path: /etc/db/1, source: "ssm:///kafka-{node_id}/password"}
  - {path: /etc/db/2, source: "secretsmanager://kafka-{node_id}/key"}
  - {path: /etc/db/3, source: "secretsmanager://arn:aws:secretsmanager:us-east-1:123456789012:secret:kafka-{node_id}/db-master"}
  - {path: /etc/db/4, source: "ssm:///aws/reference/secretsmanager/kafka-{node_id}/token"}
  - {path: /etc/db/5, source: "s3://keys/kafka-{node_id}/key"}
dns: {zone_id: Z0123456789, name: "kafka-{node_id}.example.internal"}
health: {publish: true}
backup: {every: 6h, keep_daily: 7, copy: {region: us-west-2, kms_key: alias/backups, keep: 7}}
lifecycle: {launch_hook: launch, terminate_hook: drain` + group + "}\n"
	return printPolicyOf(t, config, args...)
}

func printPolicyOf(t *testing.T, config string, args ...string) (policy, warnings string) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), simtest.Agent(), append([]string{"iam-policy", "-"}, args...)...)
	cmd.Stdin, cmd.Stderr, cmd.Env = strings.NewReader(config), &stderr, []string{"AWS_REGION=" + region}
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	return string(output), stderr.String()
}

func TestIAMPolicyCommand(t *testing.T) {
	t.Parallel()
	const group = `, group: "kafka-{node_id}"`
	for name, selector := range map[string]func(int) string{
		"by name": func(i int) string { return fmt.Sprintf(`tags: {Name: "kafka-{node_id}-data%d"}`, i) },
		"by the module's tags": func(i int) string {
			return fmt.Sprintf(`tags: {"nodeagent:cluster": kafka, "nodeagent:node_id": "{node_id}", "nodeagent:volume": data%d}`, i)
		},
		"by id": func(i int) string { return fmt.Sprintf("id: vol-0%016x", i<<8) },
	} {
		for _, volumes := range []int{1, 24} {
			t.Run(fmt.Sprint(volumes, " ", name), func(t *testing.T) {
				policy, warnings := printPolicy(t, volumes, selector, group, "--node-id", "00")
				confined().add(denied, "a peer's", peer.calls()).judge(t, policy)
				expectToFit(t, policy, managedLimit)
				equal(t, "warnings", warnings, "")

				policy, _ = printPolicy(t, volumes, selector, group, "--nodes", "00,01,02")
				confined().add(allowed, "a peer's", starting(peer.calls(), "by ARN", "name", "make")).judge(t, policy)
				expectToFit(t, policy, inlineLimit)

				// IAM cannot say "but not" of an ARN, so without the ids these stay open, and there is a warning.
				policy, warnings = printPolicy(t, volumes, selector, group)
				confined().add(allowed, "another cluster's", starting(neighbour.calls(), "by ARN")).judge(t, policy)
				expectToFit(t, policy, inlineLimit)
				expectText(t, "the warnings", warnings, "--nodes")
				equal(t, "a warning of the size", strings.Contains(warnings, "6144"), size(t, policy) > managedLimit)

				policy, warnings = printPolicy(t, volumes, selector, "", "--node-id", "00")
				verdicts{}.add(allowed, "own", self.calls()).add(denied, "another cluster's", starting(neighbour.calls(), "attach the", "detach the", "prune", "publish", "snapshot")).judge(t, policy)
				expectToFit(t, policy, inlineLimit)
				expectText(t, "the warnings", warnings, "set lifecycle.group")
			})
		}
	}
}

func TestIAMNamesOfTheCopyKey(t *testing.T) {
	t.Parallel()
	prefix, id, _ := strings.Cut(copyKey, "key/")
	for _, key := range []string{id, copyKey, prefix + "alias/backups"} {
		policy, _ := printPolicyOf(t, fmt.Sprintf("volumes: [{device: /dev/sdf}]\nbackup: {every: 6h, copy: {region: us-west-2, kms_key: %q}}", key))
		verdicts{}.add(allowed, key, starting(commonCalls(), "kms:")).add(denied, key, starting(abuses(), "use")).judge(t, policy)
	}
}

func TestIAMModule(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "iam")
	clusters := []string{"three", "wide", "many"}
	apply := []string{"apply", "-auto-approve", "-parallelism=40", `-target=module.cluster["three"].aws_iam_role_policy.per_node`}
	for _, name := range clusters {
		apply = append(apply, fmt.Sprintf("-target=module.cluster[%q].aws_iam_role_policy.agent", name))
	}
	r.must(t, apply...)
	s := r.state(t)
	volumeKey := map[string]request{}
	for _, action := range keyActions {
		volumeKey[action] = onKey(action, only(t, "keys", s.find("", "aws_kms_key")).ARN, "alias/data", "ec2."+region+".amazonaws.com")
	}
	for _, name := range clusters {
		t.Run(name, func(t *testing.T) {
			module := fmt.Sprintf("cluster[%q]", name)
			shared := rolePolicy(t, s, module, only(t, "roles", s.findNamed("module."+module, "aws_iam_role", "node")).ID)
			confined().add(allowed, "the volume's key", volumeKey).judge(t, shared)
			expectToFit(t, shared, inlineLimit)
		})
	}
	t.Run("a role for each node", func(t *testing.T) {
		const module = `cluster["three"]`
		own := rolePolicy(t, s, module, s.findNamed("module."+module, "aws_iam_role", "per_node")[0].ID)
		confined().add(allowed, "the volume's key", volumeKey).add(denied, "a peer's", peer.calls()).judge(t, own)
	})
}

// TestIAMRecordedCalls keeps the lists above honest: it takes the calls from a node's whole life in the simulator.
func TestIAMRecordedCalls(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "features")
	r.AgentURL = agentInS3
	r.apply(t)
	s := r.state(t)
	outputs := s.cluster("features")
	m := newMachineWithBucket(t, region, agentInS3).bootValid(t, outputs.Userdata["00"])

	var mutex sync.Mutex
	recorded, actions := map[string]request{}, map[string]bool{}
	everything := sim.Allow("*")
	everything.OnCheck = func(action, resource string, keys map[string][]string) {
		mutex.Lock()
		defer mutex.Unlock()
		call := request{Action: action, Resource: resource, Keys: keys}
		recorded[fmt.Sprint(call)], actions[action] = call, true
	}
	simulate(t, m, s, everything)
	mutex.Lock()
	defer mutex.Unlock()
	for _, action := range []string{"ec2:AttachVolume", "ec2:DeleteSnapshot", "ec2:CopySnapshot", "route53:ChangeResourceRecordSets"} {
		equal(t, "the node called "+action, actions[action], true)
	}
	for _, policy := range []string{m.agent(t, "iam-policy"), rolePolicy(t, s, "features", outputs.Role.Name), rolePolicy(t, s, "features", outputs.Roles["00"].Name)} {
		verdicts{}.add(allowed, "recorded", recorded).judge(t, policy)
	}
}
