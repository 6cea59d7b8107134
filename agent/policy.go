package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/state"
)

// Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// Statement allows some actions.
type Statement struct {
	Sid       string
	Effect    string
	Action    []string
	Resource  []string
	Condition *Condition `json:",omitempty"`
}

// Condition narrows a statement. Each field maps a condition key to what it must be.
type Condition struct {
	StringLike   map[string]string   `json:",omitempty"`
	StringEquals map[string]string   `json:",omitempty"`
	ArnLike      map[string]string   `json:",omitempty"`
	Null         map[string]string   `json:",omitempty"`
	AllEqual     map[string][]string `json:"ForAllValues:StringEquals,omitempty"`
	AllLike      map[string][]string `json:"ForAllValues:StringLike,omitempty"`
	// Lists has the other tests, by operator and key. In JSON they stand beside those above.
	Lists map[string]map[string][]string `json:"-"`
}

// MarshalJSON writes the condition as IAM reads it.
func (c Condition) MarshalJSON() ([]byte, error) {
	tests := map[string]map[string]json.RawMessage{}
	type fields Condition
	text, _ := json.Marshal(fields(c)) // strings always encode
	if err := json.Unmarshal(text, &tests); err != nil {
		return nil, err
	}
	for operator, keys := range c.Lists {
		for key, values := range keys {
			text, _ := json.Marshal(values)
			tests[operator] = with(tests[operator], key, text)
		}
	}
	return json.Marshal(tests)
}

func with[V any](values map[string]V, key string, value V) map[string]V {
	if values == nil {
		values = map[string]V{}
	}
	values[key] = value
	return values
}

// LeastPolicy allows exactly the calls that a config can lead to. A placeholder becomes a wildcard,
// unless it is node_id and that is known. Statements named Optional... can be left out.
func LeastPolicy(cfg *config.Config) Policy {
	policy, _ := leastPolicy(cfg, "", nil)
	return policy
}

// LeastPolicyIn is LeastPolicy for a region's partition, such as GovCloud's. With no region it takes that
// of the AWS variables or profile, or else the one in which a node has run here. It makes no request.
func LeastPolicyIn(ctx context.Context, cfg *config.Config, region string) Policy {
	policy, _ := LeastPolicyFor(ctx, cfg, region, nil)
	return policy
}

// LeastPolicyFor is LeastPolicyIn for a role that the nodes with these ids share. The warnings say where the
// policy reaches further than those nodes, or is too large.
func LeastPolicyFor(ctx context.Context, cfg *config.Config, region string, nodeIDs []string) (policy Policy, warnings []string) {
	return leastPolicy(cfg, cmp.Or(region, cloud.ConfiguredRegion(ctx), state.System.Live().Region), nodeIDs)
}

// IAM's limits, in characters without white space.
const managedPolicyLimit, inlinePolicyLimit = 6144, 10240

func leastPolicy(cfg *config.Config, region string, nodeIDs []string) (policy Policy, warnings []string) {
	if len(nodeIDs) == 0 {
		nodeIDs = []string{cfg.NodeID}
	}
	scope := iam.Scope{Config: cfg, Region: region, Wildcards: map[string]bool{}}
	if policy = buildPolicy(scope, nodeIDs); policy.size() > managedPolicyLimit {
		scope.Compact = true
		policy = buildPolicy(scope, nodeIDs)
	}
	if texts := slices.Sorted(maps.Keys(scope.Wildcards)); len(texts) > 0 {
		warning := fmt.Sprintf("the placeholders in %q become wildcards, which can match another cluster's names", texts[:min(len(texts), 4)])
		if nodeIDs[0] == "" {
			warning += "; and in tags and DNS names, an id that holds the separator, such as a-1 in db-{node_id}, is denied. List the ids, as in --nodes 00,01,02"
		}
		warnings = append(warnings, warning)
	}
	if l := cfg.Lifecycle; l.Group == "" && (cfg.Backup.Enabled || len(cfg.Volumes) > 0 || l.LaunchHook+l.TerminateHook != "") {
		warnings = append(warnings, "the policy cannot keep a node from the instances, lifecycle hooks and backups of other groups; set lifecycle.group")
	}
	if size := policy.size(); size > managedPolicyLimit {
		warnings = append(warnings, fmt.Sprintf("the policy has %d characters, and IAM takes %d in a managed policy and %d inline in a role; "+
			"set lifecycle.group, give each node a role with --node-id, or split the statements over several policies", size, managedPolicyLimit, inlinePolicyLimit))
	}
	return policy, warnings
}

func (p Policy) size() int {
	text, _ := json.Marshal(p) // strings always encode
	return len(text)
}

func buildPolicy(scope iam.Scope, nodeIDs []string) Policy {
	var statements []iam.Statement
	for _, id := range nodeIDs {
		scope.Config = new(*scope.Config)
		scope.Config.NodeID = id
		for _, f := range features() {
			if f.Policy != nil {
				statements = append(statements, f.Policy(scope)...)
			}
		}
	}
	policy := Policy{Version: "2012-10-17"}
	for _, s := range iam.Merge(statements) {
		policy.Statement = append(policy.Statement, Statement{s.Sid, "Allow", s.Action, s.Resource, exportCondition(s.Condition)})
	}
	return policy
}

// exportCondition gives nil for a condition with no test.
func exportCondition(c *iam.Condition) (exported *Condition) {
	if c == nil {
		return nil
	}
	out := &Condition{Null: c.Null, AllEqual: c.AllEqual, AllLike: c.AllLike}
	single := map[string]*map[string]string{"StringLike": &out.StringLike, "StringEquals": &out.StringEquals, "ArnLike": &out.ArnLike}
	for operator, keys := range c.Operators() {
		for key, values := range keys {
			exported = out
			if field := single[operator]; field != nil && len(values) == 1 {
				*field = with(*field, key, values[0])
			} else if operator != "ForAllValues:StringEquals" && operator != "ForAllValues:StringLike" {
				out.Lists = with(out.Lists, operator, with(out.Lists[operator], key, values))
			}
		}
	}
	return exported
}
