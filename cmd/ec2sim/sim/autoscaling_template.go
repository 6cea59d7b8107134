package sim

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Each group has a launch template of its own, whose id is this and the group's name.
const templatePrefix = "lt-"

func (c *Cloud) templateOwner(id string) (*Group, *Fault) {
	if g := c.groups[strings.TrimPrefix(id, templatePrefix)]; g != nil {
		return g, nil
	}
	return nil, fault("InvalidLaunchTemplateId.NotFound", "The launch template %s does not exist.", id)
}

type templateSummaryXML struct {
	ID      string `xml:"launchTemplateId"`
	Latest  int    `xml:"latestVersionNumber"`
	Default int    `xml:"defaultVersionNumber"`
}

type templatesXML struct {
	Templates []templateSummaryXML `xml:"launchTemplates>item"`
}

func (c *Cloud) describeTemplates(r request) (any, *Fault) {
	var result templatesXML
	for _, id := range r.list("LaunchTemplateId") {
		g, failure := c.templateOwner(id)
		if failure != nil {
			return nil, failure
		}
		result.Templates = append(result.Templates, templateSummaryXML{id, g.LatestVersion, g.DefaultVersion})
	}
	return result, nil
}

// templateVersionXML has only the image and the primary interface, which are the same in every version.
type templateVersionXML struct {
	ID        string `xml:"launchTemplateId"`
	Number    int    `xml:"versionNumber"`
	Image     string `xml:"launchTemplateData>imageId"`
	Interface string `xml:"launchTemplateData>networkInterfaceSet>item>networkInterfaceId,omitempty"`
}

type templateVersionsXML struct {
	Versions []templateVersionXML `xml:"launchTemplateVersionSet>item"`
}

// describeTemplateVersions, given no template, lists the latest version of each.
func (c *Cloud) describeTemplateVersions(r request) (any, *Fault) {
	ids := []string{r.form.Get("LaunchTemplateId")}
	if ids[0] == "" {
		ids = slices.Sorted(maps.Keys(c.groups))
	}
	var result templateVersionsXML
	for _, id := range ids {
		g, failure := c.templateOwner(id)
		if failure != nil {
			return nil, failure
		}
		version := templateVersionXML{ID: templatePrefix + g.Name, Number: g.LatestVersion, Image: "ami-0123456789abcdef0"}
		if number, err := strconv.Atoi(r.form.Get("LaunchTemplateVersion.1")); err == nil {
			version.Number = number
		}
		if g.ImageParameter != "" && r.form.Get("ResolveAlias") == "true" {
			version.Image = c.Parameters[g.ImageParameter]
		} else if g.ImageParameter != "" {
			version.Image = "resolve:ssm:" + g.ImageParameter
		}
		if g.IP != "" {
			version.Interface = "eni-" + g.Name
		}
		result.Versions = append(result.Versions, version)
	}
	return result, nil
}
