package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const maxFilterValues = 200

// list returns the values of prefix.1, prefix.2 and so on.
func (r request) list(prefix string) (values []string) {
	for i := 1; r.form.Has(fmt.Sprint(prefix, ".", i)); i++ {
		values = append(values, r.form.Get(fmt.Sprint(prefix, ".", i)))
	}
	return values
}

// tags returns prefix.1.Key with prefix.1.Value, and so on.
func (r request) tags(prefix string) map[string]string {
	tags := map[string]string{}
	for i := 1; r.form.Has(fmt.Sprint(prefix, ".", i, ".Key")); i++ {
		tags[r.form.Get(fmt.Sprint(prefix, ".", i, ".Key"))] = r.form.Get(fmt.Sprint(prefix, ".", i, ".Value"))
	}
	return tags
}

// tagsOnCreation returns what TagSpecifications gives a kind of resource, such as "volume".
func (r request) tagsOnCreation(kind string) map[string]string {
	tags := map[string]string{}
	for i := 1; r.form.Has(fmt.Sprint("TagSpecification.", i, ".ResourceType")); i++ {
		if r.form.Get(fmt.Sprint("TagSpecification.", i, ".ResourceType")) == kind {
			maps.Copy(tags, r.tags(fmt.Sprint("TagSpecification.", i, ".Tag")))
		}
	}
	return tags
}

// passesFilters applies an EC2 call's filters to one resource. values has an entry for each filter
// that the call knows, besides tag:KEY and tag-key.
func (r request) passesFilters(tags map[string]string, values map[string][]string) (bool, *Fault) {
	for i := 1; r.form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name, patterns := r.form.Get(fmt.Sprintf("Filter.%d.Name", i)), r.list(fmt.Sprintf("Filter.%d.Value", i))
		if len(patterns) > maxFilterValues {
			return false, fault("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
		}
		candidates, known := values[name]
		switch key, byTag := strings.CutPrefix(name, "tag:"); {
		case byTag:
			if value, has := tags[key]; has {
				candidates = []string{value}
			}
		case name == "tag-key":
			candidates = slices.Collect(maps.Keys(tags))
		case !known:
			return false, fault("InvalidParameterValue", "ec2sim does not simulate the filter '%s'.", name)
		}
		if !slices.ContainsFunc(candidates, func(value string) bool { return matches(filterEscape, patterns, value) }) {
			return false, nil
		}
	}
	return true, nil
}

// paginate returns the page that a request asks for, and the token of the next.
func paginate[T any](c *Cloud, r request, all []T) (page []T, next string) {
	start, _ := strconv.Atoi(r.form.Get("NextToken")) // none means the first page
	size, _ := strconv.Atoi(r.form.Get("MaxResults")) // none means everything
	switch {
	case c.TinyPages && !r.form.Has("NextToken"):
		size = 0
	case c.TinyPages:
		size = 1
	case size == 0:
		size = len(all)
	}
	end := min(start+size, len(all))
	if end < len(all) {
		next = strconv.Itoa(end)
	}
	return all[min(start, end):end], next
}
