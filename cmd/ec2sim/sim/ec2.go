package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

type attachmentXML struct {
	VolumeID            string `xml:"volumeId"`
	InstanceID          string `xml:"instanceId"`
	Device              string `xml:"device"`
	Status              string `xml:"status"`
	DeleteOnTermination bool   `xml:"deleteOnTermination"`
}

type volumeXML struct {
	ID          string          `xml:"volumeId"`
	Size        int64           `xml:"size"`
	Snapshot    string          `xml:"snapshotId"`
	Zone        string          `xml:"availabilityZone"`
	Status      string          `xml:"status"`
	Encrypted   bool            `xml:"encrypted"`
	MultiAttach bool            `xml:"multiAttachEnabled"`
	Attachments []attachmentXML `xml:"attachmentSet>item"`
	Tags        []tagXML        `xml:"tagSet>item"`
}

func tagsXML(tags map[string]string) (all []tagXML) {
	for key, value := range tags {
		all = append(all, tagXML{key, value})
	}
	return all
}

func (v *Volume) attachmentXML(a attachment) attachmentXML {
	return attachmentXML{v.ID, a.holder.ID, a.device, a.state, v.DeleteOnTermination}
}

func (v *Volume) xml(a attachment) volumeXML {
	described := volumeXML{v.ID, max(1, v.Size>>30), v.Snapshot, v.Zone, "available", v.Encrypted, v.MultiAttach, nil, tagsXML(v.Tags)}
	if a.holder != nil {
		described.Status, described.Attachments = "in-use", []attachmentXML{v.attachmentXML(a)}
	}
	return described
}

func (c *Cloud) volume(id string) *Volume {
	if i := slices.IndexFunc(c.volumes, func(v *Volume) bool { return v.ID == id }); i >= 0 {
		return c.volumes[i]
	}
	return nil
}

func (c *Cloud) describeVolumes(r request) (any, *Fault) {
	var page struct {
		Volumes   []volumeXML `xml:"volumeSet>item"`
		NextToken string      `xml:"nextToken,omitempty"`
	}
	ids := r.list("VolumeId")
	for _, id := range ids {
		if c.volume(id) == nil {
			return nil, fault("InvalidVolume.NotFound", "The volume '%s' does not exist.", id)
		}
	}
	for _, v := range c.volumes {
		a := v.attachmentAt(time.Now().Add(-c.Staleness))
		passes, failure := r.passesFilters(v, a)
		if failure != nil {
			return nil, failure
		}
		if passes && (len(ids) == 0 || slices.Contains(ids, v.ID)) {
			page.Volumes = append(page.Volumes, v.xml(a))
		}
	}
	if c.TinyPages {
		n, _ := strconv.Atoi(r.form.Get("NextToken")) // none means the first page
		if n < len(page.Volumes) {
			page.NextToken = strconv.Itoa(n + 1)
		}
		page.Volumes = page.Volumes[max(0, min(n, len(page.Volumes))-1):min(n, len(page.Volumes))]
	}
	return page, nil
}

func (r request) passesFilters(v *Volume, a attachment) (bool, *Fault) {
	for i := 1; r.form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		value, has := "", true
		switch name := r.form.Get(fmt.Sprintf("Filter.%d.Name", i)); {
		case strings.HasPrefix(name, "tag:"):
			value, has = v.Tags[strings.TrimPrefix(name, "tag:")]
		case name == "volume-id":
			value = v.ID
		case name == "availability-zone":
			value = v.Zone
		case name == "attachment.instance-id":
			if has = a.holder != nil; has {
				value = a.holder.ID
			}
		default:
			return false, fault("InvalidParameterValue", "ec2sim does not simulate the filter '%s'.", name)
		}
		if !has || !matches(filterEscape, r.list(fmt.Sprintf("Filter.%d.Value", i)), value) {
			return false, nil
		}
	}
	return true, nil
}

// slot is what EC2 compares of a device name: /dev/sdf and xvdf are both "f".
var slot = strings.NewReplacer("/dev/", "", "xvd", "", "sd", "").Replace

func (c *Cloud) attachVolume(r request) (any, *Fault) {
	v, instance, device := c.volume(r.form.Get("VolumeId")), c.instance(r.form.Get("InstanceId")), r.form.Get("Device")
	switch {
	case v == nil:
		return nil, fault("InvalidVolume.NotFound", "The volume does not exist.")
	case instance == nil || instance.State == "Terminated":
		return nil, fault("InvalidInstanceID.NotFound", "The instance does not exist.")
	case v.Zone != Zone:
		return nil, fault("InvalidVolume.ZoneMismatch", "The volume '%s' is not in the same availability zone as the instance.", v.ID)
	case v.attachment().holder != nil:
		return nil, fault("VolumeInUse", "%s is already attached to an instance", v.ID)
	case slices.ContainsFunc(c.volumes, func(other *Volume) bool {
		a := other.attachment()
		return a.holder == instance && slot(a.device) == slot(device)
	}):
		return nil, fault("InvalidParameterValue", "Invalid value '%s' for unixDevice. Attachment point %[1]s is already in use", device)
	}
	a := attachment{holder: instance, device: device, state: "attaching"}
	v.record(a)
	if v.Bounces > 0 {
		v.Bounces--
		v.record(attachment{})
	} else if !v.Sticks {
		c.settleLater(v)
	}
	return v.attachmentXML(a), nil
}

func (c *Cloud) detachVolume(r request) (any, *Fault) {
	v := c.volume(r.form.Get("VolumeId"))
	if v == nil {
		return nil, fault("InvalidVolume.NotFound", "The volume does not exist.")
	}
	a := v.attachment()
	switch named := r.form.Get("InstanceId"); {
	case a.state != "attached":
		return nil, fault("IncorrectState", "Volume '%s' is not attached.", v.ID)
	case named != "" && named != a.holder.ID:
		return nil, fault("InvalidAttachment.NotFound", "Volume '%s' is not attached to instance '%s'.", v.ID, named)
	}
	a.state = "detaching"
	v.record(a)
	c.settleLater(v)
	return v.attachmentXML(a), nil
}

// describeTags and describeInstances answer for the caller, which is all that a node asks about.
func (c *Cloud) describeTags(r request) (any, *Fault) {
	return struct {
		Tags []tagXML `xml:"tagSet>item"`
	}{tagsXML(r.caller.Tags)}, nil
}

func (c *Cloud) describeInstances(r request) (any, *Fault) {
	type instanceXML struct {
		ID       string `xml:"instanceId"`
		Tokens   string `xml:"metadataOptions>httpTokens"`
		HopLimit int    `xml:"metadataOptions>httpPutResponseHopLimit"`
	}
	instance := instanceXML{r.caller.ID, "required", r.caller.HopLimit}
	if r.caller.TokensOptional {
		instance.Tokens = "optional"
	}
	return struct {
		Instance instanceXML `xml:"reservationSet>item>instancesSet>item"`
	}{instance}, nil
}

func (c *Cloud) describeLaunchTemplates(r request) (any, *Fault) {
	g := c.groups[strings.TrimPrefix(r.form.Get("LaunchTemplateId.1"), templatePrefix)]
	if g == nil {
		return nil, fault("InvalidLaunchTemplateId.NotFound", "The launch template does not exist.")
	}
	return struct {
		Latest  int `xml:"launchTemplates>item>latestVersionNumber"`
		Default int `xml:"launchTemplates>item>defaultVersionNumber"`
	}{g.LatestVersion, g.DefaultVersion}, nil
}
