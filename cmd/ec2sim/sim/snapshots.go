package sim

import (
	"cmp"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
)

var snapshotActions = map[string]action{
	"CreateSnapshots":   {(*Cloud).createSnapshots, (*Cloud).createSnapshotsResources},
	"CopySnapshot":      {(*Cloud).copySnapshot, (*Cloud).copySnapshotResources},
	"DescribeSnapshots": {perform: (*Cloud).describeSnapshots},
	"DeleteSnapshot":    {(*Cloud).deleteSnapshot, (*Cloud).namedSnapshot},
	"CreateVolume":      {(*Cloud).createVolume, (*Cloud).createVolumeResources},
}

// Snapshot is a copy of a volume's image. Touch its fields only within With.
type Snapshot struct {
	ID, Volume string
	Tags       map[string]string
	// State is pending, completed or error.
	State, StateMessage string
	Started             time.Time
	// Region is empty for the account's own.
	Region string
	// InUse makes EC2 refuse to delete it, as for an image's root.
	InUse bool

	size      int64
	encrypted bool
	kmsKey    string
	// image is nil for a snapshot with no content.
	image *os.File
	// listed is when the call was made, even if a test moves Started.
	listed time.Time
}

// SnapshotRules make EC2 less obliging than it is by default.
type SnapshotRules struct {
	// StayPending leaves new snapshots pending.
	StayPending bool
	// Interval is the least time between two snapshots of a volume. EC2's is 15 s.
	Interval time.Duration
	// UnusableKey is a KMS key whose new volumes are accepted, and then vanish, and whose copies fail.
	UnusableKey string
	// CopiesStayPending leaves new copies pending.
	CopiesStayPending bool
	// ClockAhead is how far the times of snapshots, and the dates of replies, are ahead of this machine's clock.
	ClockAhead time.Duration
}

// snapshotStore holds the account's snapshots. Its zero value is ready for use.
type snapshotStore struct {
	all      []*Snapshot
	rules    SnapshotRules
	requests []volumeRequest
	// oneRegion serves every region as the account's own.
	oneRegion bool
}

func (s *snapshotStore) close() {
	for _, snapshot := range s.all {
		snapshot.image.Close()
	}
}

// SetSnapshotRules replaces the rules.
func (c *Cloud) SetSnapshotRules(rules SnapshotRules) { c.With(func() { c.snapshots.rules = rules }) }

// Snapshots returns every snapshot, oldest first.
func (c *Cloud) Snapshots() (all []*Snapshot) {
	c.With(func() { all = slices.Clone(c.snapshots.all) })
	return all
}

func (c *Cloud) snapshot(id string) (*Snapshot, *Fault) {
	if i := slices.IndexFunc(c.snapshots.all, func(s *Snapshot) bool { return s.ID == id }); i >= 0 {
		return c.snapshots.all[i], nil
	}
	return nil, fault("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", id)
}

// AddSnapshot adds a snapshot with no content, which is listed at once.
func (c *Cloud) AddSnapshot(s *Snapshot) {
	c.With(func() { s.ID, c.snapshots.all = c.newID("snap"), append(c.snapshots.all, s) })
}

func (c *Cloud) dateHeader() (date string) {
	c.With(func() { date = time.Now().Add(c.snapshots.rules.ClockAhead).UTC().Format(http.TimeFormat) })
	return date
}

// snapshotTags returns the tags of a snapshot, for the caller to read or change, or nil if there is none.
func (c *Cloud) snapshotTags(id string) map[string]string {
	if s, _ := c.snapshot(id); s != nil {
		return s.Tags
	}
	return nil
}

func (c *Cloud) namedSnapshot(r request) []resource {
	return []resource{c.snapshotResourceIn(c.regionOf(r), r.form.Get("SnapshotId"))}
}

type snapshotXML struct {
	ID      string    `xml:"snapshotId"`
	Volume  string    `xml:"volumeId"`
	Started time.Time `xml:"startTime"`
	Size    int64     `xml:"volumeSize"`
	KMSKey  string    `xml:"kmsKeyId,omitempty"`
	Tags    []tagXML  `xml:"tagSet>item"`
	// CreateSnapshots says state, and DescribeSnapshots says status.
	State   string `xml:"state,omitempty"`
	Status  string `xml:"status,omitempty"`
	Message string `xml:"statusMessage,omitempty"`
}

type snapshotsXML struct {
	Snapshots []snapshotXML `xml:"snapshotSet>item"`
	NextToken string        `xml:"nextToken,omitempty"`
}

func (s *Snapshot) xml(state, status string) snapshotXML {
	return snapshotXML{s.ID, s.Volume, s.Started.UTC(), max(1, s.size>>30), s.kmsKey, tagsXML(s.Tags), state, status, s.StateMessage}
}

// volumesToSnapshot selects by exclusion, as EC2 does.
func (c *Cloud) volumesToSnapshot(r request) (volumes []*Volume, failure *Fault) {
	excluded := r.list("InstanceSpecification.ExcludeDataVolumeId")
	for _, v := range c.volumes {
		a := v.attachment()
		switch {
		case a.holder == nil || a.holder.ID != r.form.Get("InstanceSpecification.InstanceId"):
		case a.device == rootDevice && slices.Contains(excluded, v.ID):
			return nil, fault("InvalidParameterValue", "%s is the root volume, not a data volume.", v.ID)
		case a.device == rootDevice && r.form.Get("InstanceSpecification.ExcludeBootVolume") == "true":
		case !slices.Contains(excluded, v.ID):
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

func (c *Cloud) createSnapshotsResources(r request) []resource {
	created := c.snapshotResource("*")
	created.requestTags = r.tagsOnCreation("snapshot")
	resources := []resource{created, c.instanceResource(r.form.Get("InstanceSpecification.InstanceId"))}
	volumes, _ := c.volumesToSnapshot(r) // the call itself reports the fault
	for _, v := range volumes {
		resources = append(resources, c.volumeResource(v.ID))
	}
	return resources
}

func (c *Cloud) createSnapshots(r request) (any, *Fault) {
	volumes, failure := c.volumesToSnapshot(r)
	if failure != nil {
		return nil, failure
	}
	if len(volumes) == 0 {
		return nil, fault("InvalidParameterValue", "The instance has no volume to snapshot.")
	}
	now, rules := time.Now(), c.snapshots.rules
	var taken []*Snapshot
	for _, v := range volumes {
		if slices.ContainsFunc(c.snapshots.all, func(s *Snapshot) bool { return s.Volume == v.ID && now.Sub(s.listed) < rules.Interval }) {
			return nil, fault("SnapshotCreationPerVolumeRateExceeded", "The maximum per volume CreateSnapshot request rate has been exceeded.")
		}
		s := &Snapshot{ID: c.newID("snap"), Volume: v.ID, Tags: r.tagsOnCreation("snapshot"), State: "completed", Started: now.Add(rules.ClockAhead),
			size: v.Size, encrypted: v.Encrypted, kmsKey: v.KMSKey, listed: now}
		// Which side wins is not documented, so this takes the worse case.
		if r.form.Get("CopyTagsFromSource") == "volume" {
			maps.Copy(s.Tags, v.Tags)
		}
		if rules.StayPending {
			s.State = "pending"
		}
		failure, taken = cmp.Or(failure, checkNewTags(s.Tags)), append(taken, s)
	}
	if failure != nil {
		return nil, failure
	}
	images, err := copyAtOneInstant(volumes)
	if err != nil {
		return nil, fault("InternalError", "%v", err)
	}
	var reply snapshotsXML
	for i, s := range taken {
		s.image, reply.Snapshots = images[i], append(reply.Snapshots, s.xml("pending", ""))
	}
	c.snapshots.all = append(c.snapshots.all, taken...)
	return reply, nil
}

func checkNewTags(tags map[string]string) *Fault {
	for key, value := range tags {
		if len(tags) > 50 || len([]rune(value)) > 256 || strings.HasPrefix(key, "aws:") {
			return fault("TagLimitExceeded", "There are too many tags, or the tag %s is too long or reserved.", key)
		}
	}
	return nil
}

func (c *Cloud) describeSnapshots(r request) (any, *Fault) {
	var page snapshotsXML
	ids, region := r.list("SnapshotId"), c.regionOf(r)
	for _, s := range c.snapshots.all {
		passes, failure := r.passesFilters(s.Tags, "volume-id", s.Volume, "status", s.State)
		if failure != nil {
			return nil, failure
		}
		if passes && s.Region == region && time.Since(s.listed) >= c.Staleness && (len(ids) == 0 || slices.Contains(ids, s.ID)) {
			page.Snapshots = append(page.Snapshots, s.xml("", s.State))
		}
	}
	page.Snapshots, page.NextToken = paginate(c, r, page.Snapshots)
	return page, nil
}

func (c *Cloud) deleteSnapshot(r request) (any, *Fault) {
	s, failure := c.snapshotIn(c.regionOf(r), r.form.Get("SnapshotId"))
	if failure != nil {
		return nil, failure
	} else if s.InUse {
		return nil, fault("InvalidSnapshot.InUse", "The snapshot %s is currently in use by an image.", s.ID)
	}
	c.snapshots.all = slices.DeleteFunc(c.snapshots.all, func(other *Snapshot) bool { return other == s })
	s.image.Close()
	return struct{}{}, nil
}
