package sim

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
)

const maxFilterValues = 200

// list returns the values of prefix.1, prefix.2 and so on.
func (r request) list(prefix string) (values []string) {
	for i := 1; ; i++ {
		value := r.form[prefix+"."+strconv.Itoa(i)]
		if value == nil {
			return values
		}
		values = append(values, value[0])
	}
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

type filter struct {
	name   string
	values []string
}

// parseFilters reads those of EC2, or of Auto Scaling.
func (r request) parseFilters() (filters []filter) {
	prefix, values := "Filter.", ".Value"
	if r.service == "autoscaling" {
		prefix, values = "Filters.member.", ".Values.member"
	}
	for i := 1; r.form.Has(prefix + strconv.Itoa(i) + ".Name"); i++ {
		filters = append(filters, filter{r.form.Get(prefix + strconv.Itoa(i) + ".Name"), r.list(prefix + strconv.Itoa(i) + values)})
	}
	return filters
}

// passesFilters applies an EC2 call's filters to one resource. fields has the name and the value of each
// filter that the call knows, besides tag:KEY and tag-key.
func (r request) passesFilters(tags map[string]string, fields ...string) (bool, *Fault) {
	for _, f := range r.filters {
		if len(f.values) > maxFilterValues {
			return false, fault("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
		}
		passes, known := false, false
		if key, byTag := strings.CutPrefix(f.name, "tag:"); byTag {
			value, has := tags[key]
			passes, known = has && matches(filterEscape, f.values, value), true
		} else if known = f.name == "tag-key"; known {
			for key := range tags {
				passes = passes || matches(filterEscape, f.values, key)
			}
		}
		for i := 0; i < len(fields); i += 2 {
			if fields[i] == f.name {
				passes, known = fields[i+1] != "" && matches(filterEscape, f.values, fields[i+1]), true
			}
		}
		if !known {
			return false, fault("InvalidParameterValue", "ec2sim does not simulate the filter '%s'.", f.name)
		} else if !passes {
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
