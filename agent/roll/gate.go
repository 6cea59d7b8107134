package roll

import (
	"context"
	"fmt"
	"slices"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// up reports whether a node is in service and, if it publishes, healthy.
func up(g asg.Group) bool {
	m, serving := g.Serving()
	return serving && m.Well()
}

// troubled reports whether an instance is not well, and is not just starting. Every other node would
// wait for it, so it goes first.
func troubled(m asg.Member) bool {
	return !m.Well() && m.Report.State != nodestate.Starting && m.Report.State != nodestate.Ready
}

// gate returns poll.Pending unless every peer but the named one is up.
func gate(peers []asg.Group, name string) error {
	var down []string
	for _, g := range peers {
		if g.Name != name && !up(g) {
			down = append(down, fmt.Sprintf("%s (%s)", g.Name, g.Summary()))
		}
	}
	if len(down) > 0 {
		return poll.Pending("%s to be in service and healthy, before %s is replaced", listSome(down, " and "), name)
	}
	return nil
}

func find(peers []asg.Group, name string) (asg.Group, error) {
	if i := slices.IndexFunc(peers, func(g asg.Group) bool { return g.Name == name }); i >= 0 {
		return peers[i], nil
	}
	return asg.Group{}, problem.New("%s has left the cluster during the roll", name).WithRemedy("run roll again")
}

// nextTurn picks a troubled node that is due, or else the first that is due. There must be one.
func nextTurn(nodes []Node, peers []asg.Group) (int, asg.Group, error) {
	for i, node := range nodes {
		if g, err := find(peers, node.Group); node.due() && err == nil && troubled(incumbent(g)) {
			return i, g, nil
		}
	}
	i := slices.IndexFunc(nodes, Node.due)
	g, err := find(peers, nodes[i].Group)
	return i, g, err
}

// awaitTurn returns the next node once it is whole and the gate is open.
func (r roller) awaitTurn(ctx context.Context, nodes []Node) (i int, g asg.Group, err error) {
	var peers []asg.Group
	err = r.until(ctx, func(ctx context.Context) (err error) {
		if _, peers, err = r.observer.survey(ctx); err != nil {
			return err
		}
		if i, g, err = nextTurn(nodes, peers); err != nil {
			return err
		}
		if err := r.checkGroupOfOne(g); err != nil {
			return err
		}
		if _, serving := g.Serving(); !serving {
			return pendingWhole(g)
		}
		return gate(peers, g.Name)
	})
	if err == nil {
		r.observer.warnOfOutsiders(ctx, peers)
	}
	return i, g, err
}

// preview says, in a dry run, how a roll would go, and for whom the first termination would wait.
func (r roller) preview(ctx context.Context, nodes []Node, peers []asg.Group) {
	first := slices.IndexFunc(nodes, Node.due)
	if first < 0 {
		return
	}
	if r.Surge {
		r.wait.Log.Info("every node to replace can surge: its old instance would serve until a second one is ready")
	}
	if closed := gate(peers, nodes[first].Group); closed != nil {
		r.wait.Log.Warnf("a roll would start by %v", closed)
	}
	r.observer.warnOfOutsiders(ctx, peers)
}
