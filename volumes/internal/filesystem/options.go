package filesystem

import (
	"slices"
	"strings"
)

// Options are mount options as the config gives them. An item may hold several, with commas between.
type Options []string

// List returns them one by one.
func (o Options) List() []string {
	return strings.FieldsFunc(strings.Join(o, ","), func(r rune) bool { return r == ',' })
}

// ReadOnly reports whether the last of ro and rw is ro.
func (o Options) ReadOnly() bool {
	for _, option := range slices.Backward(o.List()) {
		if option == "ro" || option == "rw" {
			return option == "ro"
		}
	}
	return false
}

// For spells the options for a kind of filesystem. XFS gets nouuid, so that a clone can be mounted beside its source.
func (o Options) For(kind string, extra ...string) string {
	options := o.List()
	if kind == "xfs" {
		extra = append([]string{"nouuid"}, extra...)
	}
	for _, option := range extra {
		if !slices.Contains(options, option) {
			options = append(options, option)
		}
	}
	if len(options) == 0 {
		return "defaults"
	}
	return strings.Join(options, ",")
}
