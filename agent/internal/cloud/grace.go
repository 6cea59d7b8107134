package cloud

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/smithy-go"

	"nodeagent/volumes/awserr"
)

// GracePeriod is what a new role or policy may need to reach every service, and a new instance to set its clock.
const GracePeriod = 15 * time.Second

type graceKey struct{}

// WithGrace is for a first boot. For GracePeriod from a call's first denial, the error counts as
// transient. Only callers that retry wait, each looking again first, so an optional call costs no time.
func WithGrace(ctx context.Context) context.Context {
	return context.WithValue(ctx, graceKey{}, new(sync.Map))
}

// WithoutGrace undoes WithGrace.
func WithoutGrace(ctx context.Context) context.Context {
	return context.WithValue(ctx, graceKey{}, nil)
}

type failFastKey struct{}

// WithFailFast is for a dry run, which reports a denial at once, even where any real command would wait.
func WithFailFast(ctx context.Context) context.Context {
	return context.WithValue(ctx, failFastKey{}, true)
}

// FailsFast reports whether ctx comes from WithFailFast.
func FailsFast(ctx context.Context) bool { return ctx.Value(failFastKey{}) != nil }

func applyGrace(ctx context.Context, operation string, err error) error {
	firstFailures, granted := ctx.Value(graceKey{}).(*sync.Map)
	answer, answered := errors.AsType[smithy.APIError](err)
	if !granted || !answered {
		return err
	}
	var likelyCause string
	switch {
	case awserr.Denied(err):
		likelyCause = "a new policy can take some seconds to apply"
	case answer.ErrorCode() == "AssumeRoleUnauthorizedAccess":
		likelyCause = "a new role can take some seconds to work"
	case awserr.Skewed(err):
		likelyCause = "the clock may not be set yet"
	default:
		return err
	}
	if first, _ := firstFailures.LoadOrStore(operation, time.Now()); time.Since(first.(time.Time)) >= GracePeriod {
		return err
	}
	// An error with no code is transient.
	return fmt.Errorf("%s: %s (%s)", answer.ErrorCode(), answer.ErrorMessage(), likelyCause)
}
