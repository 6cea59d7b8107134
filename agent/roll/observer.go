package roll

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/cloud"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/volumes/awserr"
)

// firstReportWait is how long a replacement may be InService without a tag, where the instance before
// it had one. EC2 may be late to show it, or the new config may have turned publishing off.
const firstReportWait = 30 * time.Second

// An observer reads the groups, and remembers what one reading cannot tell.
type observer struct {
	aws     *cloud.Clients
	options Options
	log     *zap.SugaredLogger

	detailsDenied bool
	// published has the groups in which an instance has been seen to publish.
	published map[string]bool
	// silentSince has, by instance, when it was first seen InService without a tag.
	silentSince map[string]time.Time
	// warned has the subjects of the warnings that are given only once.
	warned map[string]bool
}

func newObserver(clients *cloud.Clients, options Options, log *zap.SugaredLogger) *observer {
	return &observer{aws: clients, options: options, log: log, published: map[string]bool{}, silentSince: map[string]time.Time{}, warned: map[string]bool{}}
}

// survey reads the groups to roll, and the peers that the gate waits for, which include them.
func (o *observer) survey(ctx context.Context) (chosen, peers []asg.Group, err error) {
	chosen, peers, err = asg.Select(ctx, o.aws, o.options.Cluster, o.options.Groups)
	if err != nil {
		return nil, nil, err
	}
	if peers, err = o.withDetails(ctx, peers); err != nil {
		return nil, nil, err
	}
	o.noteSilence(peers)
	return asg.Among(peers, chosen), peers, nil
}

func (o *observer) group(ctx context.Context, name string) (asg.Group, error) {
	groups, err := asg.Named(ctx, o.aws, []string{name})
	if err == nil {
		groups, err = o.withDetails(ctx, groups)
	}
	if err != nil {
		return asg.Group{}, err
	}
	return groups[0], nil
}

// withDetails does without them if IAM says so, except in a surge, which must know who holds the volumes.
func (o *observer) withDetails(ctx context.Context, groups []asg.Group) ([]asg.Group, error) {
	if o.detailsDenied {
		return groups, nil
	}
	groups, err := asg.WithDetails(ctx, o.aws, groups)
	if awserr.Denied(err) && !o.options.Surge {
		o.detailsDenied = true
		o.log.Warn("IAM denies ec2:DescribeInstances, so roll cannot see what the nodes publish, and takes InService to mean healthy")
		return groups, nil
	}
	return groups, err
}

// noteSilence gives a replacement whose first report is still to come the state Starting, and warns of
// the nodes that do not publish.
func (o *observer) noteSilence(peers []asg.Group) {
	if o.detailsDenied {
		return
	}
	var silent []string
	for _, g := range peers {
		for i, m := range g.Members {
			if m.InService() && m.Publishes() && m.Report.State != nodestate.Unknown {
				o.published[g.Name] = true
			}
			if !m.InService() || m.Publishes() {
				continue
			}
			if o.silentSince[m.ID].IsZero() {
				o.silentSince[m.ID] = time.Now()
			}
			if o.published[g.Name] && time.Since(o.silentSince[m.ID]) < firstReportWait {
				g.Members[i].Report = nodestate.Report{State: nodestate.Starting, Reason: "its first report has not come yet"}
			} else {
				silent = append(silent, g.Name)
			}
		}
	}
	if len(silent) > 0 {
		o.warnOnce("silence", "no state is published by %s, so roll takes InService to mean healthy there; set health.publish in the config", listSome(silent, ", "))
	}
}

// warnOfOutsiders looks beyond the named groups, when no cluster is given. It makes one attempt, since it stops nothing.
func (o *observer) warnOfOutsiders(ctx context.Context, named []asg.Group) {
	if o.options.Cluster != "" {
		return
	}
	var clusters []string
	for _, g := range named {
		if cluster := g.Tags[asg.ClusterTag]; cluster != "" && !slices.Contains(clusters, cluster) {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		groups, _ := asg.Cluster(ctx, o.aws, cluster)
		groups, _ = o.withDetails(ctx, slices.DeleteFunc(groups, func(g asg.Group) bool { return slices.Contains(o.options.Groups, g.Name) }))
		for _, g := range groups {
			if !up(g) {
				o.warnOnce("outsider "+g.Name, "%s, of the same cluster, is down (%s); roll waits for it only with --cluster %s", g.Name, g.Summary(), cluster)
			}
		}
	}
}

// warnIfUngated makes one attempt for each group, since the permission is optional.
func (o *observer) warnIfUngated(ctx context.Context, g asg.Group) {
	subject := "hooks " + g.Name
	if o.warned[subject] {
		return
	}
	o.warned[subject] = true
	if hooks, err := asg.ReadHooks(ctx, o.aws, g.Name); err == nil && len(hooks.Launch) == 0 {
		o.log.Warnf("%s has no launch hook, so its replacement counts as InService before it has rejoined the cluster; add one", g.Name)
	}
}

func (o *observer) warnOnce(subject, format string, args ...any) {
	if !o.warned[subject] {
		o.warned[subject] = true
		o.log.Warnf(format, args...)
	}
}

// listSome keeps a message about 200 groups to one line.
func listSome(items []string, separator string) string {
	const shown = 5
	if len(items) <= shown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], separator), len(items)-shown)
}
