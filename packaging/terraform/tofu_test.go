//go:build terraform

package terraform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/simtest"
)

// inputs are the variables of the root modules in testdata.
type inputs struct {
	AgentURL    string             `json:"agent_url"`
	AgentSHA256 string             `json:"agent_sha256"`
	Texts       []string           `json:"texts,omitempty"`
	Hooks       string             `json:"hooks,omitempty"`
	Without     []string           `json:"without,omitempty"`
	Emptied     bool               `json:"emptied,omitempty"`
	Migrated    bool               `json:"migrated,omitempty"`
	Addresses   map[string]string  `json:"addresses,omitempty"`
	Changed     bool               `json:"changed,omitempty"`
	SnapshotID  string             `json:"snapshot_id,omitempty"`
	Cases       map[string]refusal `json:"cases,omitempty"`
}

// A root is a working copy of one root module, with its state.
type root struct {
	inputs
	dir string
}

func newRoot(t *testing.T, name string) *root {
	t.Helper()
	r := &root{inputs{AgentURL: serveAgent(t, "nodeagent"), AgentSHA256: agentSHA256}, t.TempDir()}
	write(t, filepath.Join(r.dir, "common.tf"), read(t, "testdata/common.tf"))
	write(t, filepath.Join(r.dir, "main.tf"), read(t, filepath.Join("testdata", name, "main.tf")))
	r.useSource(t, "../..")
	r.overrideProvider(t)
	r.must(t, "get")
	return r
}

const overrideWarning = "Provider development overrides are in effect"

// overrideProvider stands in for `tofu init`, after which each command would hash the provider's gigabyte again.
func (r *root) overrideProvider(t *testing.T) {
	t.Helper()
	const provider = "registry.terraform.io/hashicorp/aws"
	dirs, err := filepath.Glob(filepath.Join(absolute(t, setting(t, "TOFU_PLUGIN_DIR")), provider, "*", "linux_*"))
	check(t, err)
	write(t, filepath.Join(r.dir, ".tofurc"),
		fmt.Sprintf("provider_installation {\n  dev_overrides { %q = %q }\n}\n", provider, only(t, "providers", dirs)))
}

// useSource takes the module from another source tree.
func (r *root) useSource(t *testing.T, tree string) {
	t.Helper()
	link := filepath.Join(r.dir, "packaging")
	check(t, os.RemoveAll(link))
	check(t, os.Symlink(absolute(t, filepath.Join(tree, "packaging")), link))
}

func (r *root) tofu(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	variables, err := json.Marshal(r.inputs)
	check(t, err)
	write(t, filepath.Join(r.dir, "terraform.tfvars.json"), string(variables))
	cmd := exec.CommandContext(t.Context(), "tofu", args...)
	cmd.Dir = r.dir
	cmd.Env = r.environment()
	return cmd.CombinedOutput()
}

func (r *root) environment() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + r.dir, "TF_INPUT=0", "TF_IN_AUTOMATION=1",
		"GOGC=400", // each command loads the huge schema of the provider
		"AWS_ENDPOINT_URL=" + moto.url, "AWS_REGION=" + region, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
	}
}

// agent runs one of nodeagent's workstation commands.
func (r *root) agent(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), simtest.Agent(), args...)
	cmd.Env = r.environment()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("nodeagent %s: %v\n%s", args, err, output)
	}
	return string(output)
}

func (r *root) must(t *testing.T, args ...string) {
	t.Helper()
	if output, err := r.tofu(t, args...); err != nil {
		t.Fatalf("tofu %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

// event is a line of tofu's -json output.
type event struct {
	Type   string
	Change struct {
		Action   string
		Resource struct{ Addr string }
	}
	Diagnostic struct{ Severity, Summary, Detail string }
}

// A result lists the planned changes, sorted, as "ACTION ADDRESS", and the errors and warnings.
type result struct{ changes, problems []string }

func (r *root) try(t *testing.T, args ...string) result {
	t.Helper()
	output, failure := r.tofu(t, append(args, "-json", "-parallelism=40")...)
	var res result
	for line := range bytes.Lines(output) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatalf("tofu %s: %v\n%s", args[0], err, output)
		}
		switch d := e.Diagnostic; {
		case e.Type == "planned_change" && e.Change.Action != "read":
			res.changes = append(res.changes, e.Change.Action+" "+e.Change.Resource.Addr)
		case e.Type == "diagnostic" && d.Summary != overrideWarning:
			res.problems = append(res.problems, d.Severity+": "+d.Summary+": "+d.Detail)
		}
	}
	if failure != nil && len(res.problems) == 0 {
		res.problems = []string{failure.Error()}
	}
	slices.Sort(res.changes)
	return res
}

func (r *root) changes(t *testing.T, args ...string) []string {
	t.Helper()
	res := r.try(t, args...)
	if len(res.problems) > 0 {
		t.Fatalf("tofu %s would make the changes %q, and says:\n%s", args[0], res.changes, strings.Join(res.problems, "\n"))
	}
	return res.changes
}

func (r *root) apply(t *testing.T) []string {
	t.Helper()
	return r.changes(t, "apply", "-auto-approve")
}

// expectSettled fails unless a plan is empty, outputs included.
func (r *root) expectSettled(t *testing.T) {
	t.Helper()
	equal(t, "the plan", r.changes(t, "plan", "-detailed-exitcode"), nil)
}

// cluster is the outputs of one use of the module.
type cluster struct {
	GroupNames map[string]string `json:"group_names"`
	DNSNames   map[string]string `json:"dns_names"`
	Role       struct{ Name, ARN string }
	Roles      map[string]struct{ Name, ARN string }
	Userdata   map[string]string
	VolumeIDs  map[string]string `json:"volume_ids"`
}

type state struct {
	Outputs struct {
		Clusters struct{ Value map[string]cluster }
	}
	Resources []struct {
		Module, Type, Name string
		Instances          []struct{ Attributes attributes }
	}
}

type attributes struct {
	ID, ARN, Role, Policy string
	RoleARN               string `json:"role_arn"`
}

// state reads the file itself, which is seconds faster than `tofu show`.
func (r *root) state(t *testing.T) (s state) {
	t.Helper()
	check(t, json.Unmarshal([]byte(read(t, filepath.Join(r.dir, "terraform.tfstate"))), &s))
	return s
}

func (s state) cluster(name string) cluster { return s.Outputs.Clusters.Value[name] }

func (s state) find(module, kind string) []attributes { return s.findNamed(module, kind, "") }

func (s state) findNamed(module, kind, name string) (found []attributes) {
	for _, resource := range s.Resources {
		for _, instance := range resource.Instances {
			if resource.Module == module && resource.Type == kind && (name == "" || resource.Name == name) {
				found = append(found, instance.Attributes)
			}
		}
	}
	return found
}
