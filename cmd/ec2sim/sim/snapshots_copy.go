package sim

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxPendingCopies is EC2's limit for each destination.
const maxPendingCopies = 20

var signingRegion = regexp.MustCompile(`Credential=[^/]*/[^/]*/([^/]*)/`)

// regionOf returns the region that a request was signed for, or "" for the account's own. Only snapshots have a region.
func (c *Cloud) regionOf(r request) string {
	if match := signingRegion.FindStringSubmatch(r.authorization); match != nil {
		return c.otherRegion(match[1])
	}
	return ""
}

func (c *Cloud) otherRegion(name string) string {
	if name == Region || c.snapshots.oneRegion {
		return ""
	}
	return name
}

func (c *Cloud) snapshotIn(region, id string) (*Snapshot, *Fault) {
	s, failure := c.snapshot(id)
	if failure == nil && s.Region != region {
		return nil, fault("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", id)
	}
	return s, failure
}

func (c *Cloud) snapshotResourceIn(region, id string) resource {
	snapshot := c.snapshotResource(id)
	snapshot.arn = strings.Replace(snapshot.arn, Region, cmp.Or(region, Region), 1)
	return snapshot
}

func (c *Cloud) copySnapshotResources(r request) []resource {
	created := c.snapshotResourceIn(c.regionOf(r), "*")
	created.requestTags = r.tagsOnCreation("snapshot")
	return []resource{created, c.snapshotResourceIn(r.form.Get("SourceRegion"), r.form.Get("SourceSnapshotId"))}
}

// copySnapshot gives the copy neither the tags, the volume, the time nor the key of its source.
func (c *Cloud) copySnapshot(r request) (any, *Fault) {
	source, failure := c.snapshotIn(c.otherRegion(r.form.Get("SourceRegion")), r.form.Get("SourceSnapshotId"))
	if failure != nil {
		return nil, failure
	}
	now, rules := time.Now(), c.snapshots.rules
	s := &Snapshot{
		Volume: "vol-ffffffff", Tags: r.tagsOnCreation("snapshot"), State: "completed", Started: now.Add(rules.ClockAhead), Region: c.regionOf(r),
		size: source.size, encrypted: source.encrypted || r.form.Has("Encrypted"), listed: now,
	}
	if s.encrypted {
		s.kmsKey = cmp.Or(r.form.Get("KmsKeyId"), "alias/aws/ebs")
	}
	pending := slices.DeleteFunc(slices.Clone(c.snapshots.all), func(other *Snapshot) bool { return other.Region != s.Region || other.State != "pending" })
	switch encrypted := r.form.Get("Encrypted"); {
	case source.State != "completed":
		return nil, fault("IncorrectState", "Source snapshot is not complete")
	case encrypted == "false" || r.form.Has("KmsKeyId") && encrypted != "true":
		return nil, fault("InvalidParameterDependency", "KmsKeyId needs Encrypted, which cannot be false.")
	case len(pending) >= maxPendingCopies:
		return nil, fault("ResourceLimitExceeded", "Too many snapshot copies in progress. The limit is %d for this destination region.", maxPendingCopies)
	case checkNewTags(s.Tags) != nil:
		return nil, checkNewTags(s.Tags)
	case s.kmsKey != "" && s.kmsKey == rules.UnusableKey:
		s.State, s.StateMessage = "error", "Given key ID is not accessible"
	case rules.CopiesStayPending:
		s.State = "pending"
	}
	var err error
	if s.image, err = cloneImage(source); err != nil {
		return nil, fault("InternalError", "%v", err)
	}
	s.ID, c.snapshots.all = c.newID("snap"), append(c.snapshots.all, s)
	return struct {
		ID string `xml:"snapshotId"`
	}{s.ID}, nil
}

func cloneImage(s *Snapshot) (*os.File, error) {
	if s.image == nil {
		return nil, nil //nolint:nilnil // a snapshot with no content
	}
	image, err := newImage(s.size)
	if err != nil {
		return nil, err
	}
	return image, copyImage(s.image, image)
}

// MoveRegion takes another region's snapshots, with their content, out of this account, and returns that region
// as an account of its own. It has nothing else, and serves a request for any region as its own.
func (c *Cloud) MoveRegion(region string) *Cloud {
	other := NewCloud()
	c.With(func() {
		other.lastID, other.snapshots.oneRegion = c.lastID+1<<20, true
		c.snapshots.all = slices.DeleteFunc(c.snapshots.all, func(s *Snapshot) bool {
			moves := s.Region == region
			if moves {
				s.Region, other.snapshots.all = "", append(other.snapshots.all, s)
			}
			return moves
		})
	})
	return other
}
