package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/problem"
)

// maxFindings keeps a report readable when the file is not a config at all.
const maxFindings = 50

// A report collects all that is wrong with a config, so that one edit can mend it.
type report struct {
	config           *Config
	errors, warnings []finding
}

// A finding never quotes a value that may be a secret: a variable, content, a command or a URL.
type finding struct {
	key  string
	line int
	err  error
}

// fail records an error, unless it only follows from one at the same key or above it.
func (r *report) fail(key string, err error) {
	follows := func(earlier finding) bool {
		rest, below := strings.CutPrefix(key, earlier.key)
		return below && (rest == "" || rest[0] == '.' || rest[0] == '[')
	}
	if len(r.errors) < maxFindings && !slices.ContainsFunc(r.errors, follows) {
		r.errors = append(r.errors, finding{key, r.config.line(key), err})
	}
}

func (r *report) warn(key string, err error) {
	if len(r.warnings) < maxFindings {
		r.warnings = append(r.warnings, finding{key, r.config.line(key), err})
	}
}

// line gives the line of a key, or of the nearest one above it that the file has.
func (c *Config) line(key string) int {
	for at := key; at != ""; at = at[:max(0, strings.LastIndexAny(at, ".["))] {
		if line, ok := c.lines[at]; ok {
			return line
		}
	}
	return 1
}

func (r *report) located(findings []finding) (all []error) {
	for _, f := range slices.SortedStableFunc(slices.Values(findings), func(a, b finding) int { return a.line - b.line }) {
		all = append(all, fmt.Errorf("%s, line %d: %.120s: %w", r.config.path, f.line, cmp.Or(f.key, "the top level"), f.err))
	}
	return all
}

// err has one line for each error. A warning at the same key, which may be its cause, comes along.
func (r *report) err() error {
	related := slices.DeleteFunc(slices.Clone(r.warnings), func(w finding) bool {
		return !slices.ContainsFunc(r.errors, func(e finding) bool { return e.key == w.key })
	})
	var all []error
	for _, err := range r.located(slices.Concat(r.errors, related)) {
		all = append(all, problem.Invalid("%w", err))
	}
	return errors.Join(all...)
}
