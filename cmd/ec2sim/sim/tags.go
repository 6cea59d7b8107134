package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

var tagActions = map[string]action{
	"CreateTags":   {(*Cloud).createTags, (*Cloud).taggedResources},
	"DeleteTags":   {(*Cloud).deleteTags, (*Cloud).taggedResources},
	"DescribeTags": {perform: (*Cloud).describeTags},
}

const maxTags, maxKeyLength, maxValueLength = 50, 128, 256

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func tagsXML(tags map[string]string) []tagXML {
	all := make([]tagXML, 0, len(tags))
	for key, value := range tags {
		all = append(all, tagXML{key, value})
	}
	return all
}

// findResource returns an EC2 resource, whose tags are nil if it does not exist, and the error for that.
func (c *Cloud) findResource(id string) (found resource, notFound string) {
	switch kind, _, _ := strings.Cut(id, "-"); kind {
	case "vol":
		return c.volumeResource(id), "InvalidVolume.NotFound"
	case "snap":
		return c.snapshotResource(id), "InvalidSnapshot.NotFound"
	}
	return c.instanceResource(id), "InvalidInstanceID.NotFound"
}

func (c *Cloud) taggedResources(r request) (resources []resource) {
	for _, id := range r.list("ResourceId") {
		found, _ := c.findResource(id)
		found.requestTags = r.tags("Tag")
		resources = append(resources, found)
	}
	return resources
}

// tagSets returns the tags of each resource that a request names, to be changed in place.
func (c *Cloud) tagSets(r request) (sets []map[string]string, failure *Fault) {
	for _, id := range r.list("ResourceId") {
		found, notFound := c.findResource(id)
		if found.tags == nil {
			return nil, fault(notFound, "The ID '%s' does not exist", id)
		}
		if v := c.volume(id); v != nil {
			v.formerTags = append(v.formerTags, formerTags{maps.Clone(v.Tags), time.Now()})
		}
		sets = append(sets, found.tags)
	}
	return sets, nil
}

// checkTags applies EC2's limits to tags that are about to be added to existing ones.
func checkTags(existing, added map[string]string) *Fault {
	count := len(added)
	for key := range existing {
		if _, replaced := added[key]; !replaced && !strings.HasPrefix(key, "aws:") {
			count++
		}
	}
	if count > maxTags {
		return fault("TagLimitExceeded", "The maximum number of tags for a resource has been reached.")
	}
	for key, value := range added {
		if strings.HasPrefix(key, "aws:") || utf8.RuneCountInString(key) > maxKeyLength || utf8.RuneCountInString(value) > maxValueLength {
			return fault("InvalidParameterValue", "The tag '%s' is reserved or too long.", key)
		}
	}
	return nil
}

func (c *Cloud) createTags(r request) (any, *Fault) {
	sets, failure := c.tagSets(r)
	for _, tags := range sets {
		if failure := checkTags(tags, r.tags("Tag")); failure != nil {
			return nil, failure
		}
		maps.Copy(tags, r.tags("Tag"))
	}
	return struct{}{}, failure
}

// deleteTags, given a value, deletes the tag only if it has that value. Given no tag, it deletes all.
func (c *Cloud) deleteTags(r request) (any, *Fault) {
	sets, failure := c.tagSets(r)
	for _, tags := range sets {
		if !r.form.Has("Tag.1.Key") {
			maps.DeleteFunc(tags, func(key, _ string) bool { return !strings.HasPrefix(key, "aws:") })
		}
		for i := 1; r.form.Has(fmt.Sprint("Tag.", i, ".Key")); i++ {
			key, values := r.form.Get(fmt.Sprint("Tag.", i, ".Key")), r.form[fmt.Sprint("Tag.", i, ".Value")]
			if values == nil || values[0] == tags[key] {
				delete(tags, key)
			}
		}
	}
	return struct{}{}, failure
}

// describeTags lists those of instances and volumes.
func (c *Cloud) describeTags(r request) (any, *Fault) {
	type resourceTag struct {
		ID   string `xml:"resourceId"`
		Type string `xml:"resourceType"`
		tagXML
	}
	var all []resourceTag
	add := func(id, kind string, tags map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(tags)) {
			all = append(all, resourceTag{id, kind, tagXML{key, tags[key]}})
		}
	}
	for _, i := range c.instances {
		add(i.ID, "instance", i.Tags)
	}
	for _, v := range c.volumes {
		add(v.ID, "volume", v.Tags)
	}
	var page struct {
		Tags      []resourceTag `xml:"tagSet>item"`
		NextToken string        `xml:"nextToken,omitempty"`
	}
	for _, tag := range all {
		passes, failure := r.passesFilters(map[string]string{tag.Key: tag.Value}, "resource-id", tag.ID, "resource-type", tag.Type, "key", tag.Key, "value", tag.Value)
		if failure != nil {
			return nil, failure
		}
		if passes {
			page.Tags = append(page.Tags, tag)
		}
	}
	page.Tags, page.NextToken = paginate(c, r, page.Tags)
	return page, nil
}
