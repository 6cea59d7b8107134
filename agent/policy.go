package agent

import (
	"cmp"
	"context"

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
}

// LeastPolicy allows exactly the calls that a config can lead to. A placeholder becomes a wildcard,
// unless it is node_id and that is known. Statements named Optional... can be left out.
func LeastPolicy(cfg *config.Config) Policy { return leastPolicy(iam.Scope{Config: cfg}) }

// LeastPolicyIn is LeastPolicy for a region's partition, such as GovCloud's. With no region it takes that
// of the AWS variables or profile, or else the one in which a node has run here. It makes no request.
func LeastPolicyIn(ctx context.Context, cfg *config.Config, region string) Policy {
	return leastPolicy(iam.Scope{Config: cfg, Region: cmp.Or(region, cloud.ConfiguredRegion(ctx), state.System.Live().Region)})
}

func leastPolicy(scope iam.Scope) Policy {
	var statements []iam.Statement
	for _, f := range features() {
		if f.Policy != nil {
			statements = append(statements, f.Policy(scope)...)
		}
	}
	policy := Policy{Version: "2012-10-17"}
	for _, s := range iam.Merge(statements) {
		policy.Statement = append(policy.Statement, Statement{s.Sid, "Allow", s.Action, s.Resource, (*Condition)(s.Condition)})
	}
	return policy
}
