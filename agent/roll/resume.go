package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"nodeagent/agent/internal/asg"
	"nodeagent/internal/problem"
)

// A surge keeps no record. The next one reads how far it got from the capacity and the protection.

func protected(m asg.Member) bool { return m.Protected }

// midSurge reports whether a group has been raised to two instances, or is on its way back.
func midSurge(g asg.Group) bool {
	return g.Desired == 2 || len(g.Staying()) > 1 && slices.ContainsFunc(g.Staying(), protected)
}

// resumedAmong finds the first group that is between the raise of its capacity and the termination.
func (r roller) resumedAmong(groups []asg.Group) (asg.Group, bool) {
	for _, g := range groups {
		if r.Surge && g.Desired == 2 && len(incumbent(g).DataVolumes) > 0 {
			return g, true
		}
	}
	return asg.Group{}, false
}

// launchingOutdated reports whether the template has changed since an earlier surge launched its instance.
func launchingOutdated(g asg.Group, versions asg.Versions) bool {
	return slices.ContainsFunc(g.Members, func(m asg.Member) bool {
		wanted, _ := versions.Wanted(g, m)
		return m.Launching() && m.LaunchedFrom != wanted
	})
}

// tidyUp ends an earlier surge that there is no use in resuming.
func (r roller) tidyUp(ctx context.Context, g asg.Group) error {
	r = r.about(g)
	r.wait.Log.Infof("tidying up after an earlier surge (%s)", g.Summary())
	if _, err := r.newSurge(g).settle(ctx); err != nil {
		return fmt.Errorf("%s: %w", g.Name, err)
	}
	return nil
}

// liftLeftoverProtection does not leave that to a node's turn, which may never come.
func (r roller) liftLeftoverProtection(ctx context.Context, groups []asg.Group) error {
	for _, g := range groups {
		if r.Surge && !midSurge(g) && incumbent(g).Protected && checkSurgeSettings(g) == nil {
			if err := r.tidyUp(ctx, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// backOutOfResumed keeps a roll that ends before its first turn from leaving an earlier surge half done.
// A roll that is refused changes nothing.
func (r roller) backOutOfResumed(ctx context.Context, groups []asg.Group, cause error) error {
	g, found := r.resumedAmong(groups)
	if !found || r.DryRun || errors.Is(cause, problem.ErrInvalid) || checkSurgeSettings(g) != nil {
		return cause
	}
	return errors.Join(cause, r.tidyUp(context.WithoutCancel(ctx), g))
}
