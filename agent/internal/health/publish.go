package health

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// progressPace limits the writes for one phase after another. The whole account shares their rate limit.
	progressPace = 5 * time.Second
	// longestPause caps the backoff after failed writes.
	longestPause = time.Minute
	// maxWriterWait is how long another agent's write is waited for. That agent may be stopped.
	maxWriterWait = 1500 * time.Millisecond
	// flushTimeout is the most that a word which roll waits for may add to a drain.
	flushTimeout = 4 * time.Second
)

// published is what the tag holds, as far as the agents of this boot know.
type published struct {
	Report nodestate.Report `json:"report"`
	At     time.Time        `json:"at"`
}

// needs reports whether the tag has to be written to say r.
func (p published) needs(r nodestate.Report, now time.Time) bool {
	age := now.Sub(p.At).Abs()
	if r.State == nodestate.Starting && p.Report.State == nodestate.Starting && p.Report.Reason != "" && age < progressPace {
		return false
	}
	return r != p.Report || age >= refreshEvery(r)
}

func refreshEvery(r nodestate.Report) time.Duration {
	if r.HealthyAnd(nodestate.WordNew) {
		return nodestate.NewRefreshEvery
	}
	return nodestate.RefreshEvery
}

func publishedFile(instance node.Instance) state.File[published] {
	return state.PerBoot[published](instance.Records.Store, "published")
}

// Flush returns once the tag says what is true now, or after a short time.
func Flush(ctx context.Context, n node.Node) {
	if !n.Config.Health.Publish {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	for awserr.Transient(publish(ctx, n.Instance)) && poll.Sleep(ctx, poll.API(0)) { // the reporter warns of a failure
	}
}

// Publish keeps the tag for the length of a command other than `watch`.
func Publish(ctx context.Context, instance node.Instance) (stop func()) {
	return Report(ctx, instance, progressPace, PublishTag(instance))
}

// PublishTag is a Reporter that keeps the instance's status tag.
func PublishTag(instance node.Instance) Reporter {
	var (
		pause     time.Duration
		notBefore time.Time
		failed    nodestate.State
		denied    bool
	)
	return func(ctx context.Context, s Snapshot) time.Duration {
		// The rounds alone could make a refresh late by a whole round.
		untilRefresh := func() time.Duration {
			if last, _ := publishedFile(instance).Read(); s.Watching {
				return time.Until(last.At.Add(refreshEvery(last.Report)))
			}
			return 0
		}
		last, _ := publishedFile(instance).Read() // not knowing only costs a write
		if !last.needs(s.forTag(), time.Now()) {
			return untilRefresh()
		}
		// A new state is worth a try at once.
		if wait := time.Until(notBefore); wait <= 0 || s.State != failed {
			err := publish(ctx, instance)
			if err == nil || ctx.Err() != nil {
				pause, notBefore = 0, time.Time{}
				return untilRefresh()
			}
			if pause == 0 {
				instance.Log.Warnf("the tag %s is not up to date; trying on in the background: %v", nodestate.Tag, err)
			}
			pause = min(max(2*pause, poll.API(0)), longestPause)
			notBefore, failed, denied = time.Now().Add(pause), s.State, awserr.Denied(err)
		}
		// A denial must delay nothing, so it waits for the next round.
		if denied {
			return 0
		}
		return time.Until(notBefore)
	}
}

// publish derives the state again under a lock, so that of two agents the later writes the newer.
func publish(ctx context.Context, instance node.Instance) error {
	lease, err := instance.Records.Store.Lease(ctx, "publishing", maxWriterWait)
	if err != nil {
		return err
	}
	defer lease.Release()
	now, report, record := time.Now(), readOrUnknown(instance.Records.Store).forTag(), publishedFile(instance)
	if last, _ := record.Read(); !last.needs(report, now) {
		return nil
	}
	// After a lost reply, nobody knows what the tag holds.
	if err := record.Update(func(p *published) { *p = published{} }); err != nil {
		return err
	}
	if err := writeTag(ctx, instance, report.TagValue(now), false); err != nil {
		return err
	}
	return record.Update(func(p *published) { *p = published{report, now} })
}

func writeTag(ctx context.Context, instance node.Instance, value string, dryRun bool) error {
	_, err := instance.AWS.EC2.CreateTags(ctx, &ec2.CreateTagsInput{
		Resources: []string{instance.InstanceID}, Tags: []types.Tag{{Key: new(nodestate.Tag), Value: &value}}, DryRun: &dryRun,
	})
	return awserr.Outcome(err)
}
