// Package fleet shows the nodes of a cluster, from a workstation.
package fleet

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// Options say which nodes to list.
type Options struct {
	// Groups are listed in the order given. With a Cluster, none means all of its groups.
	Groups  []string
	Cluster string
	// Timeout bounds the wait for AWS to answer.
	Timeout time.Duration
}

// Node is one instance of a group. A group has two of them while it is replaced, and one with no
// Instance while it is empty.
type Node struct {
	Group     string `json:"group"`
	Instance  string `json:"instance"`
	Zone      string `json:"zone"`
	Address   string `json:"address"`
	Lifecycle string `json:"lifecycle_state"`
	// State and Reason are what the instance publishes, and empty if it does not.
	State  string `json:"state"`
	Reason string `json:"reason"`
	// UpToDate is nil if there is no instance, or the group's template version cannot be read.
	UpToDate *bool `json:"up_to_date"`
	// OK says that the group has an instance in service, and that none of its instances reports trouble.
	OK bool `json:"ok"`
}

// Nodes changes nothing. What IAM denies beyond the groups themselves, it leaves out with a warning.
func Nodes(ctx context.Context, options Options, log *zap.SugaredLogger) ([]Node, error) {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	clients, err := cloud.ForWorkstation(ctx)
	if err != nil {
		return nil, err
	}
	ask := func(call func() error) error {
		return poll.Waiter{Log: log}.Until(ctx, poll.API, func() error { return cloud.RetryOnWorkstation(call()) })
	}
	var groups []asg.Group
	err = ask(func() (err error) {
		groups, _, err = asg.Select(ctx, clients, options.Cluster, options.Groups)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = ask(func() (err error) {
		groups, err = asg.WithDetails(ctx, clients, groups)
		return err
	})
	switch {
	case awserr.Denied(err):
		log.Warn("IAM denies ec2:DescribeInstances, so addresses and published states are left out, and InService counts as healthy")
	case err != nil:
		return nil, err
	case slices.ContainsFunc(groups, silent):
		log.Warn("some nodes do not publish their state, so InService counts as healthy there; set health.publish in the config")
	}
	var versions asg.Versions
	err = ask(func() (err error) {
		versions, err = asg.ReadVersions(ctx, clients, groups)
		return err
	})
	if err != nil {
		log.Warnf("cannot tell whether every node is up to date: %v", err)
	}
	var nodes []Node
	for _, g := range groups {
		nodes = append(nodes, list(g, versions)...)
	}
	return nodes, nil
}

func silent(g asg.Group) bool {
	m, serving := g.Serving()
	return serving && !m.Publishes()
}

func list(g asg.Group, versions asg.Versions) (nodes []Node) {
	if len(g.Members) == 0 {
		return []Node{{Group: g.Name, Reason: "it has no instance"}}
	}
	ok := slices.ContainsFunc(g.Members, asg.Member.InService) && !slices.ContainsFunc(g.Staying(), reportsTrouble)
	for _, m := range g.Members {
		node := Node{
			Group: g.Name, Instance: m.ID, Zone: m.Zone, Address: m.Address, Lifecycle: m.Lifecycle,
			State: string(m.Report.State), Reason: m.Report.Reason, OK: ok,
		}
		if m.Lifecycle == "InService" && !m.InService() && node.Reason == "" {
			node.Reason = "Auto Scaling finds it " + m.Health
		}
		if wanted, known := versions.Wanted(g, m); known {
			node.UpToDate = new(wanted == m.LaunchedFrom)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// reportsTrouble lets the new instance of a surge be on its way.
func reportsTrouble(m asg.Member) bool {
	onItsWay := m.Launching() && (m.Report.State == nodestate.Starting || m.Report.State == nodestate.Ready)
	return !m.Well() && !onItsWay
}
