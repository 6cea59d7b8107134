package sim

import "strings"

// Each group has a launch template of its own, whose id is this and the group's name.
const templatePrefix = "lt-"

func (c *Cloud) templateOwner(id string) (*Group, *Fault) {
	if g := c.groups[strings.TrimPrefix(id, templatePrefix)]; g != nil {
		return g, nil
	}
	return nil, fault("InvalidLaunchTemplateId.NotFound", "The launch template %s does not exist.", id)
}

func (c *Cloud) describeTemplates(r request) (any, *Fault) {
	type item struct {
		ID      string `xml:"launchTemplateId"`
		Latest  int    `xml:"latestVersionNumber"`
		Default int    `xml:"defaultVersionNumber"`
	}
	var result struct {
		Templates []item `xml:"launchTemplates>item"`
	}
	for _, id := range r.list("LaunchTemplateId") {
		g, failure := c.templateOwner(id)
		if failure != nil {
			return nil, failure
		}
		result.Templates = append(result.Templates, item{id, g.LatestVersion, g.DefaultVersion})
	}
	return result, nil
}

// describeTemplateVersions gives only the primary interface, which is the same in every version.
func (c *Cloud) describeTemplateVersions(r request) (any, *Fault) {
	g, failure := c.templateOwner(r.form.Get("LaunchTemplateId"))
	if failure != nil {
		return nil, failure
	}
	type interfaceXML struct {
		DeviceIndex int    `xml:"deviceIndex"`
		ID          string `xml:"networkInterfaceId,omitempty"`
	}
	var result struct {
		Primary interfaceXML `xml:"launchTemplateVersionSet>item>launchTemplateData>networkInterfaceSet>item"`
	}
	if g.IP != "" {
		result.Primary.ID = "eni-" + g.Name
	}
	return result, nil
}
