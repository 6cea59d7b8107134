package filesystem

import (
	"regexp"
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

// neverShown are the options that the mount table leaves out, as defaults or as only for mount and systemd.
var neverShown = strings.Fields(`defaults auto noauto nofail _netdev user nouser users owner group rw exec suid dev async
	atime diratime strictatime norelatime nostrictatime nolazytime nomand silent loud iversion noiversion
	acl user_xattr barrier delalloc nodiscard auto_da_alloc block_validity journal_checksum dioread_nolock init_itable
	nogrpid nolargeio noquota noikeep attr2 data=ordered errors=continue barrier=1 commit=5`)

// NotIn returns the options that a live mount lacks. The kernel respells some values, such as 1m as
// 1024k, so an option with a value also counts as in effect if the fstab line has it already.
func (o Options) NotIn(live, line []string) []string {
	return slices.DeleteFunc(o.List(), func(option string) bool {
		key, value, hasValue := strings.Cut(option, "=")
		return slices.Contains(live, option) || slices.Contains(neverShown, option) || hasValue && slices.Contains(line, option) ||
			strings.HasPrefix(strings.ToLower(key), "x-") || key == "comment" || key == "subvol" && slices.Contains(live, "subvol=/"+value)
	})
}

var flagThenSpace = regexp.MustCompile(`^-[A-Za-z]\s`)

// MkfsArguments takes apart an item such as "-i size=512", as a shell would. A value keeps its own spaces.
func MkfsArguments(options []string) (args []string) {
	for i, item := range options {
		if !flagThenSpace.MatchString(item) || i > 0 && options[i-1] == "-L" {
			args = append(args, item)
			continue
		}
		inValue := false
		for _, word := range strings.Fields(item) {
			isFlag := strings.HasPrefix(word, "-")
			if inValue && !isFlag {
				args[len(args)-1] += " " + word
			} else {
				args = append(args, word)
			}
			inValue = !isFlag
		}
	}
	return args
}
