// Package dns points the node's name in Route 53 at the instance that holds its volumes.
package dns

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// Feature writes the record in each launch, and never deletes it.
var Feature = node.Feature{Launch: launch, Plan: plan, Check: check, Policy: policy, Variables: variables}

type record struct {
	zone, name, address string
	kind                types.RRType
	ttl                 int64
}

func recordOf(n node.Node) record {
	d, kind := n.Config.DNS, types.RRTypeA
	if n.IPv6Only() {
		kind = types.RRTypeAaaa
	}
	return record{d.ZoneID, d.Name, n.IP, kind, int64(d.TTL.Seconds())}
}

func (r record) String() string {
	return fmt.Sprintf("%s %d %s %s in the zone %s", r.name, r.ttl, r.kind, r.address, r.zone)
}

// due is false at an ordinary reboot, which must work while Route 53 is down.
func due(n node.Node, d node.Due) bool {
	return n.Config.DNS.Name != "" && (d.Verdict || d.Configure && !d.TakeBack || n.Records.Facts().DNSRecord != recordOf(n).String())
}

func launch(ctx context.Context, l node.Launch) error {
	if !due(l.Node, l.Due) {
		return nil
	}
	l.Journal.Enter("dns")
	ctx, cancel := context.WithTimeout(ctx, l.Config.Timeout)
	defer cancel()
	r := recordOf(l.Node)
	err := l.Wait.Until(ctx, poll.API, func() error {
		// A retry must not take the name back from the instance that has replaced this one.
		if err := l.CheckNotLeaving(ctx); err != nil {
			return err
		}
		err := upsert(ctx, l.Node, r)
		switch {
		case awserr.Transient(err):
			return poll.Pending("Route 53 to take the record %s (%v)", r.name, err)
		case slices.Contains([]string{"NoSuchHostedZone", "InvalidChangeBatch", "InvalidInput"}, awserr.Code(err)):
			return problem.New("%w", err).WithRemedy("check that dns.zone_id is the zone of dns.name, and that no CNAME has that name")
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("set %s: %w", r, err)
	}
	l.Log.Infof("set %s", r)
	l.Records.SaveFacts(func(f *state.Facts) { f.DNSRecord = r.String() })
	return nil
}

// upsert does not wait for the change to spread. That takes up to a minute, while the service can already start.
func upsert(ctx context.Context, n node.Node, r record) error {
	client := route53.NewFromConfig(n.AWS.Config, func(o *route53.Options) { n.AWS.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint) })
	_, err := client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{
		HostedZoneId: &r.zone,
		ChangeBatch: &types.ChangeBatch{Changes: []types.Change{{
			Action:            types.ChangeActionUpsert,
			ResourceRecordSet: &types.ResourceRecordSet{Name: &r.name, Type: r.kind, TTL: &r.ttl, ResourceRecords: []types.ResourceRecord{{Value: &r.address}}},
		}}},
	})
	return awserr.Explain(err)
}

func plan(_ context.Context, n node.Node, d node.Due) ([]volumes.Step, error) {
	if !due(n, d) {
		return nil, nil
	}
	return []volumes.Step{{Action: "upsert", Detail: recordOf(n).String()}}, nil
}

func check(ctx context.Context, n node.Node) []node.Check {
	if n.Config.DNS.Name == "" {
		return nil
	}
	r := recordOf(n)
	name := "name " + r.name
	if n.Records.Facts().DNSRecord != r.String() {
		return []node.Check{node.NoDryRun(name + ": route53:ChangeResourceRecordSets")}
	}
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupHost(ctx, r.name)
	if err == nil && !slices.Contains(addresses, r.address) {
		err = fmt.Errorf("it resolves to %s, not to %s", strings.Join(addresses, ", "), r.address)
	}
	if err != nil {
		// A resolver may keep an old answer for a while.
		return []node.Check{node.Unchecked(name, problem.New("%w", err).WithRemedy("if that lasts, check that the zone is associated with this VPC; `nodeagent run --rerun-hooks` writes the record again"))}
	}
	return []node.Check{node.Checked(name, nil, "it resolves to %s", r.address)}
}

func policy(s iam.Scope) []iam.Statement {
	d := s.Config.DNS
	if d.Name == "" {
		return nil
	}
	const key = "route53:ChangeResourceRecordSets"
	name := strings.TrimSuffix(d.Name, ".")
	condition := &iam.Condition{
		AllLike:  map[string][]string{key + "NormalizedRecordNames": {strings.ToLower(s.Pattern(name))}},
		AllEqual: map[string][]string{key + "RecordTypes": {"A", "AAAA"}, key + "Actions": {"UPSERT"}},
	}
	if tooLong := s.TooLong(name); tooLong != nil {
		condition.AllNotLike = map[string][]string{key + "NormalizedRecordNames": tooLong}
	}
	return []iam.Statement{{Sid: "Name", Action: []string{key}, Resource: []string{s.ARN("route53:::hostedzone/" + d.ZoneID)}, Condition: condition}}
}

func variables(n node.Node) ([]string, error) {
	if n.Config.DNS.Name == "" {
		return nil, nil
	}
	return []string{"NODEAGENT_DNS_NAME=" + n.Config.DNS.Name}, nil
}
