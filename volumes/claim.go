package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/poll"
)

// A claim is one configured volume, and what is known so far about which volume it is and where.
type claim struct {
	Spec
	id string
	// record is nil until EC2 has been asked, and while nothing matches.
	record *ebs.Volume
	// disk is the kernel's name for the volume, once it is here. The claim is final from then on.
	disk string

	// pinned means that id stands, whatever becomes of the tags.
	pinned bool
	// ignored says why volumes that have the tags do not count.
	ignored []string

	// nameTakenAt is when EC2 began to say that the device name is in use by nothing that it lists.
	nameTakenAt time.Time
	accepted    int // AttachVolume calls
	acceptedAt  time.Time
	// departed is when a detach was asked for. Until EC2 denies that one is under way, the disk proves nothing.
	departed time.Time
}

type claims []*claim

func newClaims(specs []Spec) claims {
	here := blockdev.BySerial()
	all := make(claims, len(specs))
	for i, spec := range specs {
		all[i] = &claim{Spec: spec, id: spec.ID}
		if spec.ID == "" && here[spec.LastID] != "" {
			all[i].id = spec.LastID
		}
		all[i].disk = here[all[i].id]
	}
	return all
}

// attachClaims is newClaims for volumes about to be used, where a disk that is here may yet be the wrong one.
func (m *Manager) attachClaims(ctx context.Context, specs []Spec) claims {
	all := newClaims(specs)
	for _, c := range all {
		if c.departed = m.Intents.Departure(c.id); !c.departed.IsZero() || c.disk != "" && !c.Attachable() && m.hasMoved(ctx, c) {
			c.id, c.disk = c.ID, ""
		}
	}
	return all
}

// hasMoved reports whether EC2 says that the volume last seen at a device name is no longer there.
// Without an answer it has not, so that a reboot works during an outage.
func (m *Manager) hasMoved(ctx context.Context, c *claim) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	matches, err := m.ebs().Find(ctx, ebs.Selector{Device: c.Device})
	return err == nil && (len(matches[0]) == 0 || matches[0][0].ID != c.id)
}

func (c *claim) String() string {
	if c.id == "" {
		return "volume " + c.Name
	}
	return fmt.Sprintf("volume %s (%s)", c.Name, c.id)
}

// withName names the volume in an error. It passes nil through.
func (c *claim) withName(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", c, err)
}

// pin stops following tags, which a restore moves one volume at a time.
func (all claims) pin() {
	for _, c := range all {
		c.pinned = c.id != ""
	}
}

func (all claims) specs() []Spec {
	specs := make([]Spec, len(all))
	for i, c := range all {
		specs[i] = c.Spec
	}
	return specs
}

// selector follows the tags until a volume is asked for, in case they move during a long wait.
func (c *claim) selector() ebs.Selector {
	if c.disk != "" || c.pinned {
		return ebs.Selector{ID: c.id}
	}
	return ebs.Selector{ID: c.ID, Tags: c.Tags, Device: c.Device}
}

// describeSelector says what a claim that matches nothing is looking for.
func (c *claim) describeSelector() string {
	switch {
	case c.id != "":
		return fmt.Sprintf("%s to exist in this region", c)
	case len(c.Tags) == 0:
		return fmt.Sprintf("%s to be attached at %s", c, c.Device)
	}
	var tags []string
	for key, value := range c.Tags {
		tags = append(tags, key+"="+value)
	}
	slices.Sort(tags)
	describeSelector := fmt.Sprintf("%s to exist with the tags %s", c, strings.Join(tags, ", "))
	if len(c.ignored) > 0 {
		describeSelector += " (" + strings.Join(c.ignored, ", ") + ")"
	}
	return describeSelector
}

func (all claims) absent() claims {
	return slices.DeleteFunc(slices.Clone(all), func(c *claim) bool { return c.disk != "" })
}

func (m *Manager) find(ctx context.Context, all claims) ([][]ebs.Volume, error) {
	selectors := make([]ebs.Selector, len(all))
	for i, c := range all {
		selectors[i] = c.selector()
	}
	return m.ebs().Find(ctx, selectors...)
}

// retryTransient repeats AWS calls for as long as their error may pass.
func (m *Manager) retryTransient(ctx context.Context, calls func() error) error {
	return m.Wait.Until(ctx, poll.API, func() error {
		err := calls()
		if ebs.Retryable(err) {
			return poll.Pending("EC2 to answer (%v)", err)
		}
		return err
	})
}

// resolve asks EC2 which volume each claim means, and rejects those that must not be used.
func (m *Manager) resolve(ctx context.Context, all claims) error {
	matches, err := m.find(ctx, all)
	if err != nil {
		return err
	}
	var problems []error
	for i, c := range all {
		problems = append(problems, c.withName(m.choose(c, matches[i])))
	}
	// A retired volume that is new here and selected by id is refused only once attached, by confirmUnmixed.
	// The attachment is all that a restore can see of a node that does not publish.
	if !slices.ContainsFunc(all, func(c *claim) bool {
		return c.ID != "" && c.LastID == "" && c.record != nil && c.record.HasTag(tagRetired) && c.record.AttachmentTo(m.InstanceID) == nil
	}) {
		problems = append(problems, checkUnmixed(all.records()))
	}
	return errors.Join(problems...)
}

// describe gets the record of a volume that was found without EC2.
func (m *Manager) describe(ctx context.Context, c *claim) error {
	return m.retryTransient(ctx, func() error {
		matches, err := m.find(ctx, claims{c})
		if err != nil {
			return err
		}
		if len(matches[0]) == 0 {
			return poll.Pending("EC2 to list %s", c.id)
		}
		return m.choose(c, matches[0])
	})
}

// firstLasting prefers an error that will not pass.
func firstLasting(failures []error) error {
	if lasting := slices.IndexFunc(failures, func(err error) bool { return err != nil && !ebs.Retryable(err) }); lasting >= 0 {
		return failures[lasting]
	}
	return cmp.Or(failures...)
}

func (m *Manager) choose(c *claim, matches []ebs.Volume) error {
	c.record = nil
	if c.selector().ID == "" {
		c.id = ""
		if c.byTags() {
			matches, c.ignored = m.selectable(c, matches)
		}
	}
	if len(matches) == 0 {
		return nil
	}
	local := slices.DeleteFunc(slices.Clone(matches), func(v ebs.Volume) bool { return v.Zone != m.Zone })
	if len(local) == 0 {
		return problem.New("%s is in %s, but this instance is in %s", matches[0].ID, matches[0].Zone, m.Zone).
			WithRemedy("launch the node in a subnet of its volume's zone")
	}
	if len(local) > 1 {
		return ambiguous(local)
	}
	v := &local[0]
	c.id, c.record = v.ID, v
	switch {
	case v.MultiAttach:
		return problem.Refused("it has Multi-Attach enabled, so EC2 would let two instances write to it").WithRemedy("turn Multi-Attach off")
	case m.isRoot(v):
		return problem.Refused("it is this instance's root volume").WithRemedy("name a data volume instead")
	case slices.Contains([]string{"deleting", "deleted", "error"}, v.State):
		return problem.New("its state is %q", v.State).WithRemedy("restore it from a snapshot")
	}
	return nil
}

func ambiguous(matches []ebs.Volume) error {
	var listed []string
	for _, v := range matches {
		listed = append(listed, fmt.Sprintf("%s (%s)", v.ID, v.State))
	}
	return problem.Refused("%d volumes match: %s", len(matches), strings.Join(listed, ", ")).WithRemedy("retag all but one, or select by id")
}

// isRoot knows the root volume by its attachment name, /dev/xvda or /dev/sda1.
func (m *Manager) isRoot(v *ebs.Volume) bool {
	a := v.AttachmentTo(m.InstanceID)
	return a != nil && strings.TrimSuffix(ebs.Slot(a.Device), "1") == "a"
}

// attachment returns the claim's attachment to this instance as EC2 last described it, or nil.
func (m *Manager) attachment(c *claim) *ebs.Attachment {
	if c.record == nil {
		return nil
	}
	return c.record.AttachmentTo(m.InstanceID)
}

// locate looks in sysfs for the claims' disks, and reports whether the instance has EBS on NVMe.
func (m *Manager) locate(all claims) (nvme bool) {
	here := blockdev.BySerial()
	for _, c := range all.absent() {
		switch a := m.attachment(c); {
		case a != nil && a.State == "detaching":
		case !c.departed.IsZero() && c.accepted == 0 && (a == nil || a.State != "attached" || time.Since(c.departed).Abs() < usualAttach):
		case len(here) > 0:
			c.disk = here[c.id]
		case a != nil && a.State == "attached":
			c.disk = blockdev.BySlot(ebs.Slot(a.Device))
		}
	}
	return len(here) > 0
}

// distinct refuses two claims that came to one volume.
func (all claims) distinct() error {
	seen := map[string]*claim{}
	for _, c := range all {
		if first := seen[c.id]; first != nil && c.id != "" {
			return c.withName(problem.Refused("volume %s is the same volume", first.Name).WithRemedy("give each its own id or tags"))
		}
		seen[c.id] = c
	}
	return nil
}

// checkNames explains which other volume has a claim's device name. It returns nil if none has.
func (m *Manager) checkNames(ctx context.Context, all ...*claim) error {
	selectors := make([]ebs.Selector, len(all))
	for i, c := range all {
		selectors[i] = ebs.Selector{Device: c.Device}
	}
	matches, err := m.ebs().Find(ctx, selectors...)
	if err != nil {
		return err
	}
	for i, c := range all {
		if len(matches[i]) > 0 && matches[i][0].ID != c.id {
			return problem.New("%s is already in use by %s", c.Device, matches[i][0].ID).WithRemedy("choose another device, or detach that volume")
		}
	}
	return nil
}
