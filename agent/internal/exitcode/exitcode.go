// Package exitcode gives each kind of error its exit code.
package exitcode

import (
	"errors"

	"nodeagent/hooks"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	Done     = 0
	Failed   = 1
	BadInput = 2
	Refused  = 3
	TimedOut = 4
	Hook     = 5
)

// Of counts a refusal most, among several errors.
func Of(err error) int {
	switch {
	case err == nil:
		return Done
	case errors.Is(err, problem.ErrRefused):
		return Refused
	case errors.Is(err, problem.ErrInvalid), errors.Is(err, hooks.ErrScript):
		return BadInput
	case errors.Is(err, hooks.ErrFailed):
		return Hook
	case errors.Is(err, poll.ErrTimeout):
		return TimedOut
	}
	return Failed
}
