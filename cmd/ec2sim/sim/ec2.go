package sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var ec2Actions = map[string]action{
	"DescribeVolumes":   {perform: (*Cloud).describeVolumes},
	"AttachVolume":      {(*Cloud).attachVolume, (*Cloud).volumeAndInstance},
	"DetachVolume":      {(*Cloud).detachVolume, (*Cloud).volumeAndInstance},
	"DescribeInstances": {perform: (*Cloud).describeInstances},
}

func (c *Cloud) volumeAndInstance(r request) []resource {
	return []resource{c.volumeResource(r.form.Get("VolumeId")), c.instanceResource(cmp.Or(r.form.Get("InstanceId"), r.caller.ID))}
}

type attachmentXML struct {
	VolumeID            string    `xml:"volumeId"`
	InstanceID          string    `xml:"instanceId"`
	Device              string    `xml:"device"`
	Status              string    `xml:"status"`
	AttachTime          time.Time `xml:"attachTime"`
	DeleteOnTermination bool      `xml:"deleteOnTermination"`
}

type volumeXML struct {
	ID          string          `xml:"volumeId"`
	Size        int64           `xml:"size"`
	Snapshot    string          `xml:"snapshotId"`
	Zone        string          `xml:"availabilityZone"`
	Status      string          `xml:"status"`
	Created     time.Time       `xml:"createTime"`
	Type        string          `xml:"volumeType"`
	IOPS        int             `xml:"iops,omitempty"`
	Throughput  int             `xml:"throughput,omitempty"`
	KMSKey      string          `xml:"kmsKeyId,omitempty"`
	Encrypted   bool            `xml:"encrypted"`
	MultiAttach bool            `xml:"multiAttachEnabled"`
	Attachments []attachmentXML `xml:"attachmentSet>item"`
	Tags        []tagXML        `xml:"tagSet>item"`
}

func (v *Volume) attachmentXML(a attachment) attachmentXML {
	return attachmentXML{v.ID, a.holder.ID, a.device, a.state, a.since.UTC(), v.DeleteOnTermination}
}

func (v *Volume) xml(a attachment, tags map[string]string) volumeXML {
	described := volumeXML{
		ID: v.ID, Size: max(1, v.Size>>30), Snapshot: v.Snapshot, Zone: v.Zone, Status: v.status(a), Created: v.Created.UTC(),
		Type: v.Type, IOPS: v.IOPS, Throughput: v.Throughput, KMSKey: v.KMSKey, Encrypted: v.Encrypted, MultiAttach: v.MultiAttach, Tags: tagsXML(tags),
	}
	if a.holder != nil {
		described.Attachments = []attachmentXML{v.attachmentXML(a)}
	}
	return described
}

func (v *Volume) status(a attachment) string {
	if a.holder != nil {
		return cmp.Or(v.State, "in-use")
	}
	return cmp.Or(v.State, "available")
}

func (c *Cloud) volume(id string) *Volume {
	if i := slices.IndexFunc(c.volumes, func(v *Volume) bool { return v.ID == id }); i >= 0 {
		return c.volumes[i]
	}
	return nil
}

type volumesXML struct {
	Volumes   []volumeXML `xml:"volumeSet>item"`
	NextToken string      `xml:"nextToken,omitempty"`
}

func (c *Cloud) describeVolumes(r request) (any, *Fault) {
	var page volumesXML
	ids, asOf := r.list("VolumeId"), time.Now().Add(-c.Staleness)
	// Only a volume from a snapshot is listed late. The others were there before the test began.
	listed := func(v *Volume) bool { return v != nil && (v.Snapshot == "" || !v.Created.After(asOf)) }
	for _, id := range ids {
		if !listed(c.volume(id)) {
			return nil, fault("InvalidVolume.NotFound", "The volume '%s' does not exist.", id)
		}
	}
	for _, v := range c.volumes {
		a, tags := v.attachmentAt(asOf), v.tagsAt(asOf)
		var holder string
		if a.holder != nil {
			holder = a.holder.ID
		}
		passes, failure := r.passesFilters(tags, "volume-id", v.ID, "availability-zone", v.Zone, "status", v.status(a), "snapshot-id", v.Snapshot,
			"volume-type", v.Type, "encrypted", strconv.FormatBool(v.Encrypted), "multi-attach-enabled", strconv.FormatBool(v.MultiAttach),
			"attachment.instance-id", holder, "attachment.device", a.device, "attachment.status", a.state)
		if failure != nil {
			return nil, failure
		}
		if passes && listed(v) && (len(ids) == 0 || slices.Contains(ids, v.ID)) {
			page.Volumes = append(page.Volumes, v.xml(a, tags))
		}
	}
	page.Volumes, page.NextToken = paginate(c, r, page.Volumes)
	return page, nil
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
	case v.State != "":
		return nil, fault("IncorrectState", "%s is not 'available'.", v.ID)
	case v.Zone != instance.Zone:
		return nil, fault("InvalidVolume.ZoneMismatch", "The volume '%s' is not in the same availability zone as the instance.", v.ID)
	case v.attachment().holder != nil:
		return nil, fault("VolumeInUse", "%s is already attached to an instance", v.ID)
	case slices.ContainsFunc(instance.HiddenDevices, func(name string) bool { return slot(name) == slot(device) }),
		slices.ContainsFunc(c.volumes, func(other *Volume) bool {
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
