package sim

import (
	"regexp"
	"slices"
	"strings"
)

// Each splits a pattern into characters, capturing those that are escaped.
var (
	iamEscape    = regexp.MustCompile(`(?s)\$\{(.)\}|.`)
	filterEscape = regexp.MustCompile(`(?s)\\(.)|.`)
)

// matches reports whether value fits one of the wildcard patterns.
func matches(escape *regexp.Regexp, patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if prefix, open := strings.CutSuffix(pattern, "*"); !strings.ContainsAny(prefix, `*?$\`) {
			return pattern == value || open && strings.HasPrefix(value, prefix)
		}
		var expression strings.Builder
		for _, part := range escape.FindAllStringSubmatch(pattern, -1) {
			switch {
			case part[1] != "":
				expression.WriteString(regexp.QuoteMeta(part[1]))
			case part[0] == "*" || part[0] == "?":
				expression.WriteString("." + part[0])
			default:
				expression.WriteString(regexp.QuoteMeta(part[0]))
			}
		}
		return regexp.MustCompile("(?s)^" + expression.String() + "$").MatchString(value)
	})
}
