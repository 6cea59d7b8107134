// Package problem is the error that an operator reads: what is wrong, and what to do about it.
package problem

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The kinds of problem that have an exit code of their own, on a node and on a workstation.
var (
	// ErrInvalid marks a config, or a flag or argument, that cannot be used.
	ErrInvalid = errors.New("bad config")
	// ErrRefused marks a stop made to protect data. A person must look.
	ErrRefused = errors.New("refused")
)

// Error keeps a cause and its remedy apart, so that a report can show each in its own place.
type Error struct {
	Cause  error
	Remedy string
}

// New formats a cause as fmt.Errorf does.
func New(format string, args ...any) *Error { return &Error{Cause: fmt.Errorf(format, args...)} }

// Invalid is New for ErrInvalid.
func Invalid(format string, args ...any) *Error {
	return New("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// Refused is New for ErrRefused.
func Refused(format string, args ...any) *Error {
	return New("%w: %w", ErrRefused, fmt.Errorf(format, args...))
}

// WithRemedy says what to do.
func (e *Error) WithRemedy(format string, args ...any) error {
	return &Error{e.Cause, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Remedy == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + "; " + e.Remedy
}

func (e *Error) Unwrap() error { return e.Cause }

// Text is an error's text, or "" for nil.
func Text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Parts returns an error's text without its remedies, and the remedies, however it is wrapped or joined.
func Parts(err error) (cause, remedy string) {
	cause = err.Error()
	var remedies []string
	for _, e := range collect(err) {
		if e.Remedy == "" {
			continue
		}
		cause = strings.Replace(cause, "; "+e.Remedy, "", 1)
		if !slices.Contains(remedies, e.Remedy) {
			remedies = append(remedies, e.Remedy)
		}
	}
	return cause, strings.Join(remedies, "; ")
}

// collect lists the Errors in err's tree, the innermost first.
func collect(err error) (all []*Error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			all = append(all, collect(inner)...)
		}
	} else if inner := errors.Unwrap(err); inner != nil {
		all = collect(inner)
	}
	if e, ok := err.(*Error); ok { //nolint:errorlint // this is the walk itself
		all = append(all, e)
	}
	return all
}
