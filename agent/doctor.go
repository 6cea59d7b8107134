package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/identity"
	"nodeagent/agent/internal/lifecycle"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
)

// checkTimeout is how long doctor gives each thing to answer.
const checkTimeout = 4 * time.Second

// The results of a check.
const (
	Pass    = "pass"
	Fail    = "fail"
	Unknown = "unknown"
)

// Check is one of doctor's findings.
type Check struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

type doctor struct {
	*Agent
	checks []Check
}

// Doctor checks what a run would need. It changes nothing and runs no hook.
func (a *Agent) Doctor(ctx context.Context) []Check {
	d := &doctor{Agent: a}
	a.wait.Log = zap.NewNop().Sugar() // each wait ends up in a check
	a.log = a.wait.Log
	if d.checkIdentity(ctx) {
		d.checkVolumes(ctx)
		d.checkLifecycle(ctx)
		d.checkObjects(ctx)
	} else {
		d.unknown("volumes, lifecycle hooks and S3", errors.New("they cannot be checked yet; fix the failure above first"))
	}
	d.checkScript(ctx)
	d.checkTools()
	d.checkUnits(ctx)
	d.checkIOTimeout()
	return d.checks
}

// report splits an error at its first semicolon: this program words errors as "cause; remedy".
func (d *doctor) report(name, result string, problem error) {
	detail, remedy, _ := strings.Cut(problem.Error(), "; ")
	d.checks = append(d.checks, Check{name, result, detail, remedy})
}

func (d *doctor) unknown(name string, why error) { d.report(name, Unknown, why) }

func (d *doctor) check(name string, problem error, format string, args ...any) bool {
	if problem != nil {
		d.report(name, Fail, problem)
	} else {
		d.checks = append(d.checks, Check{Name: name, Result: Pass, Detail: fmt.Sprintf(format, args...)})
	}
	return problem == nil
}

// briefly runs a step with a timeout of its own.
func (d *doctor) briefly(ctx context.Context, step func(context.Context) error) error {
	d.restartTimeout(checkTimeout)
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	return step(ctx)
}

func (d *doctor) checkIdentity(ctx context.Context) bool {
	err := d.briefly(ctx, d.findInstance)
	if !d.check("metadata service", err, "%s in %s, over IMDSv2", d.instance.ID, d.instance.Zone) {
		return false
	}
	var credentials aws.Credentials
	err = d.briefly(ctx, func(ctx context.Context) (err error) {
		if credentials, err = d.aws.Config.Credentials.Retrieve(ctx); err != nil {
			return errors.New("there are none; give the launch template an instance profile")
		}
		return nil
	})
	hasCredentials := d.check("credentials", err, "from %s", credentials.Source)
	var options identity.Options
	err = d.briefly(ctx, func(ctx context.Context) (err error) {
		options, err = identity.ReadOptions(ctx, d.aws.EC2, d.instance.ID)
		return err
	})
	switch {
	case err == nil:
		d.check("tokens required", options.CheckTokens(), "IMDSv1 is off")
		d.check("hop limit", options.CheckHopLimit(d.config.MaxHopLimit), "%d", options.HopLimit)
	case d.config.EnforceIMDS:
		d.report("hop limit", Fail, err)
	default:
		d.unknown("tokens required", err)
		d.unknown("hop limit", err)
	}
	err = d.briefly(ctx, func(ctx context.Context) error {
		// findNode would wait for a tag that is missing.
		needed := d.neededTags()
		tags, err := d.tags.Read(ctx)
		for _, key := range needed {
			if _, ok := tags[key]; !ok {
				return cmp.Or(err, fmt.Errorf("the instance has no tag %s; set it on the Auto Scaling group, with propagation at launch", key))
			}
		}
		d.tags.Values = tags
		return d.findNode(ctx)
	})
	return d.check("node_id and tags", err, "node %q", d.nodeID) && hasCredentials
}

func (d *doctor) checkVolumes(ctx context.Context) {
	if len(d.config.Volumes) == 0 {
		return
	}
	var findings []volumes.Finding
	err := d.briefly(ctx, func(ctx context.Context) (err error) {
		findings, err = d.volumeManager().Survey(ctx, d.config.Volumes)
		return err
	})
	if !d.check("ec2:DescribeVolumes", err, "allowed") {
		return
	}
	for i, f := range findings {
		v := d.config.Volumes[i]
		name := "volume " + v.Name
		if !d.check(name, f.Problem, "%s, in this zone", f.ID) {
			continue
		}
		var held, doomed error
		if f.Holder != "" {
			held = fmt.Errorf("%s holds %s; a run waits until that instance terminates, or runs `nodeagent detach`", f.Holder, f.ID)
		}
		if f.DeleteOnTermination {
			doomed = fmt.Errorf("%s is deleted with its instance; turn DeleteOnTermination off with `aws ec2 modify-instance-attribute`", f.ID)
		}
		d.check(name+": holder", held, "no other instance")
		d.check(name+": DeleteOnTermination", doomed, "off")
		if v.Attachable() {
			d.checkPermission(name+": ec2:AttachVolume", f.Attach, true)
		}
		d.checkPermission(name+": ec2:DetachVolume", f.Detach, d.config.Lifecycle.TerminateHook != "")
	}
}

func (d *doctor) checkPermission(name string, outcome error, needed bool) {
	switch {
	case awserr.Denied(outcome) && !needed:
		d.check(name, nil, "denied, but only `detach` and a drain need it")
	case outcome != nil && !awserr.Denied(outcome):
		d.unknown(name, outcome)
	default:
		d.check(name, outcome, "allowed")
	}
}

func (d *doctor) checkLifecycle(ctx context.Context) {
	l, h := d.config.Lifecycle, d.config.Hooks
	launchTime := d.config.Timeout
	if h.Script != "" {
		launchTime += h.ConfigureTimeout + h.HealthTimeout
	}
	for _, want := range []lifecycle.Expectation{
		{Hook: l.LaunchHook, Launch: true, Heartbeat: l.Heartbeat, Longest: launchTime},
		{Hook: l.TerminateHook, Heartbeat: l.Heartbeat, Longest: h.DrainTimeout + leaveTimeout},
	} {
		if want.Hook == "" {
			continue
		}
		var problem, unasked error
		err := d.briefly(ctx, func(ctx context.Context) error {
			action, err := d.findAction(ctx, want.Hook)
			if err == nil {
				problem, unasked = action.Check(ctx, want)
			}
			return err
		})
		if name := "lifecycle hook " + want.Hook; unasked != nil {
			d.unknown(name, unasked)
		} else {
			d.check(name, cmp.Or(err, problem), "in the group %s, with timeouts that fit", d.group)
		}
	}
	if l.LaunchHook != "" || l.TerminateHook != "" {
		d.unknown("autoscaling:CompleteLifecycleAction and heartbeats", errors.New("there is no dry run for them; compare the role with `nodeagent iam-policy`"))
	}
}

func (d *doctor) checkObjects(ctx context.Context) {
	for _, f := range d.config.Files {
		if f.Source != "" {
			d.check("file "+f.Path, d.briefly(ctx, func(ctx context.Context) error {
				return d.download(ctx, f.Source, func(io.Reader) error { return nil })
			}), "%s can be read", f.Source)
		}
	}
}

func (d *doctor) checkScript(ctx context.Context) {
	location := d.config.Hooks.Script
	_, _, inS3 := config.S3Location(location)
	switch {
	case location == "":
	case d.nodeID == "" && (inS3 || len(config.Placeholders(location)) > 0):
		d.unknown("hook script", errors.New("it cannot be found yet; fix the failure above first"))
	default:
		d.check("hook script", d.briefly(ctx, func(ctx context.Context) error {
			_, err := d.loadScript(ctx)
			return err
		}), "%s parses", location)
	}
}
