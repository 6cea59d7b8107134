package node

import (
	"context"
	"fmt"
	"time"

	"nodeagent/internal/problem"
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
type Check struct{ Name, Result, Detail, Remedy string }

// Checked fails if there is an error, and otherwise passes with the given detail.
func Checked(name string, err error, format string, args ...any) Check {
	if err == nil {
		return Check{Name: name, Result: Pass, Detail: fmt.Sprintf(format, args...)}
	}
	cause, remedy := problem.Parts(err)
	return Check{name, Fail, cause, remedy}
}

// Unchecked is for what doctor could not find out.
func Unchecked(name string, why error) Check {
	cause, remedy := problem.Parts(why)
	return Check{name, Unknown, cause, remedy}
}

// Permission reads the outcome of a DryRun call: only a denial is a failure.
func Permission(name string, outcome error) Check {
	if outcome != nil && !awserr.Denied(outcome) {
		return Unchecked(name, outcome)
	}
	return Checked(name, outcome, "allowed")
}

// NoDryRun is for a call that cannot be tried without its effect.
func NoDryRun(name string) Check {
	return Unchecked(name, problem.New("AWS has no dry run for this").WithRemedy("compare the role with `nodeagent iam-policy`"))
}

// CheckContext bounds one question of doctor's.
func CheckContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, checkTimeout)
}
