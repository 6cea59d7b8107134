package sim

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// conditionKeys are the values that a request gives IAM's condition keys.
type conditionKeys map[string][]string

// simulatedKeys may be absent from a request. Any other absent key fails its condition, whatever the operator.
var simulatedKeys = []string{
	"aws:ResourceTag/*", "ec2:ResourceTag/*", "autoscaling:ResourceTag/*", "aws:RequestTag/*", "aws:TagKeys",
	"ec2:CreateAction", "ec2:InstanceId", "ec2:ParentVolume",
}

var (
	policyVariable = regexp.MustCompile(`\$\{[^}]{2,}\}`)
	// escapeWildcards leaves alone those that are escaped already.
	escapeWildcards = strings.NewReplacer("${*}", "${*}", "${?}", "${?}", "*", "${*}", "?", "${?}").Replace
)

// expand fills in variables such as ${ec2:InstanceId}, and drops a pattern that has one with no value.
func (k conditionKeys) expand(patterns []string) (expanded []string) {
	for _, pattern := range patterns {
		complete := true
		pattern = policyVariable.ReplaceAllStringFunc(pattern, func(variable string) string {
			values := k[variable[2:len(variable)-1]]
			complete = complete && len(values) == 1
			return escapeWildcards(strings.Join(values, ""))
		})
		if complete {
			expanded = append(expanded, pattern)
		}
	}
	return expanded
}

func (k conditionKeys) satisfy(condition map[string]map[string]Strings) (holds, simulated bool) {
	holds = true
	for operator, tests := range condition {
		for key, wanted := range tests {
			values, present := k[key]
			passes, known := compare(operator, k.expand(wanted), values)
			if !known || !present && !matches(iamEscape, simulatedKeys, key) {
				return false, false
			}
			holds = holds && passes
		}
	}
	return holds, true
}

func compare(operator string, patterns, values []string) (passes, known bool) {
	operator, forAll := strings.CutPrefix(operator, "ForAllValues:")
	operator, forAny := strings.CutPrefix(operator, "ForAnyValue:")
	operator, ifExists := strings.CutSuffix(operator, "IfExists")
	switch operator {
	case "Null":
		return slices.Contains(patterns, strconv.FormatBool(len(values) == 0)), true
	case "StringEquals":
		for i, pattern := range patterns {
			patterns[i] = escapeWildcards(pattern)
		}
	case "StringNotLike":
		return !slices.ContainsFunc(values, func(value string) bool { return matches(iamEscape, patterns, value) }), !forAny
	case "StringLike", "ArnLike", "ArnEquals":
	default:
		return false, false
	}
	misfits := slices.DeleteFunc(slices.Clone(values), func(value string) bool { return matches(iamEscape, patterns, value) })
	if forAll || ifExists && len(values) == 0 {
		return len(misfits) == 0, true
	}
	return len(misfits) < len(values) && (forAny || len(values) == 1), true
}
