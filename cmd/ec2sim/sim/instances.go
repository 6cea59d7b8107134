package sim

import (
	"slices"
	"time"
)

type mappingXML struct {
	Device     string        `xml:"deviceName"`
	Attachment attachmentXML `xml:"ebs"`
}

type instanceXML struct {
	ID         string       `xml:"instanceId"`
	Type       string       `xml:"instanceType"`
	State      string       `xml:"instanceState>name"`
	Image      string       `xml:"imageId,omitempty"`
	VPC        string       `xml:"vpcId"`
	Launched   time.Time    `xml:"launchTime"`
	Zone       string       `xml:"placement>availabilityZone"`
	IPv4       string       `xml:"privateIpAddress,omitempty"`
	IPv6       string       `xml:"ipv6Address,omitempty"`
	RootDevice string       `xml:"rootDeviceName"`
	Tokens     string       `xml:"metadataOptions>httpTokens"`
	HopLimit   int          `xml:"metadataOptions>httpPutResponseHopLimit"`
	Mappings   []mappingXML `xml:"blockDeviceMapping>item"`
	Tags       []tagXML     `xml:"tagSet>item"`
}

func (c *Cloud) instanceXML(i *Instance) instanceXML {
	described := instanceXML{
		ID: i.ID, Type: i.Type, State: "running", Launched: i.Launched.UTC(), Zone: i.Zone, Image: i.Image, VPC: "vpc-default",
		RootDevice: rootDevice, Tokens: "required", HopLimit: i.HopLimit, Tags: tagsXML(i.Tags),
	}
	switch {
	case i.State == "Terminated":
		described.State = "terminated"
	case i.ipv6Only():
		described.IPv6 = i.IP
	default:
		described.IPv4 = i.IP
	}
	if i.Group != nil && i.Group.VPC != "" {
		described.VPC = i.Group.VPC
	}
	if i.TokensOptional {
		described.Tokens = "optional"
	}
	for _, v := range c.volumes {
		if a := v.attachment(); a.holder == i {
			described.Mappings = append(described.Mappings, mappingXML{a.device, v.attachmentXML(a)})
		}
	}
	return described
}

type reservationXML struct {
	Instance instanceXML `xml:"instancesSet>item"`
}

type instancesXML struct {
	Reservations []reservationXML `xml:"reservationSet>item"`
	NextToken    string           `xml:"nextToken,omitempty"`
}

func (c *Cloud) describeInstances(r request) (any, *Fault) {
	var page instancesXML
	ids := r.list("InstanceId")
	if len(ids) > 0 && r.form.Has("MaxResults") {
		return nil, fault("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
	}
	for _, id := range ids {
		if c.instance(id) == nil {
			return nil, fault("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
		}
	}
	for _, i := range c.instances {
		state := "running"
		if i.State == "Terminated" {
			state = "terminated"
		}
		passes, failure := r.passesFilters(i.Tags, "instance-id", i.ID, "instance-state-name", state, "availability-zone", i.Zone)
		if failure != nil {
			return nil, failure
		}
		if passes && (len(ids) == 0 && time.Since(i.Launched) >= c.Staleness || slices.Contains(ids, i.ID)) {
			page.Reservations = append(page.Reservations, reservationXML{c.instanceXML(i)})
		}
	}
	// A call that gives ids is not paged.
	if len(ids) == 0 {
		page.Reservations, page.NextToken = paginate(c, r, page.Reservations)
	}
	return page, nil
}
