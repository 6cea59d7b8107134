package health

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"go.uber.org/zap"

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
	return r != p.Report || age >= nodestate.RefreshEvery
}

// Publish keeps the tag for the length of a command other than `watch`.
func Publish(ctx context.Context, instance node.Instance) (stop func()) {
	return Report(ctx, instance, progressPace, PublishTag(instance))
}

// PublishTag is a Reporter that keeps the instance's status tag.
func PublishTag(instance node.Instance) Reporter {
	record := state.PerBoot[published](instance.Records.Store, "published")
	var (
		pause     time.Duration
		notBefore time.Time
		failed    nodestate.State
		denied    bool
	)
	return func(ctx context.Context, s Snapshot) time.Duration {
		last, _ := record.Read() // not knowing only costs a write
		if !last.needs(s.Report, time.Now()) {
			return 0
		}
		// A new state is worth a try at once.
		if wait := time.Until(notBefore); wait <= 0 || s.State != failed {
			err := publish(ctx, instance, record)
			if err == nil || ctx.Err() != nil {
				pause, notBefore = 0, time.Time{}
				return 0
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
func publish(ctx context.Context, instance node.Instance, record state.File[published]) error {
	unlock, err := instance.Records.Store.Lock(ctx, "publishing", poll.Waiter{Log: zap.NewNop().Sugar()})
	if err != nil {
		return err
	}
	defer unlock()
	now, report := time.Now(), readOrUnknown(instance.Records.Store).Report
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
	if awserr.Code(err) == "DryRunOperation" {
		return nil
	}
	return awserr.Explain(err)
}
