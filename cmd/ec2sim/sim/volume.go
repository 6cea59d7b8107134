package sim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// Volume is one EBS volume.
type Volume struct {
	ID, Zone string
	Tags     map[string]string
	// Size is in bytes, and 1 GiB by default.
	Size     int64
	Snapshot string
	// Type is gp3 by default.
	Type, KMSKey     string
	IOPS, Throughput int
	Created          time.Time
	// State, such as "creating", is reported in place of available or in-use, and stops any attach.
	State                  string
	Encrypted, MultiAttach bool
	DeleteOnTermination    bool
	// Sticks leaves an attach unfinished for ever. Bounces is how many attaches fall back to available.
	Sticks  bool
	Bounces int

	// Image is a sparse file with no name, so that nothing is left however the process ends.
	Image      *os.File
	history    []attachment
	formerTags []formerTags
	// local marks an instance store disk, which EC2 does not list.
	local bool
}

// An attachment with no holder means that the volume is available.
type attachment struct {
	holder        *Instance
	device, state string
	since         time.Time
}

// formerTags are what a volume had before a call changed them.
type formerTags struct {
	tags  map[string]string
	until time.Time
}

// AddVolume fills in what v leaves out, and gives it an image of zeros.
func (c *Cloud) AddVolume(v *Volume) (err error) {
	c.With(func() { err = c.addVolume(v) })
	return err
}

func (c *Cloud) addVolume(v *Volume) (err error) {
	v.Zone, v.Size, v.Type = cmp.Or(v.Zone, Zone), cmp.Or(v.Size, 1<<30), cmp.Or(v.Type, "gp3")
	if !c.NoImages {
		if v.Image, err = newImage(v.Size); err != nil {
			return err
		}
	}
	if v.Tags == nil {
		v.Tags = map[string]string{}
	}
	v.ID, v.Created = cmp.Or(v.ID, c.newID("vol")), time.Now()
	c.volumes = append(c.volumes, v)
	return nil
}

// newImage returns a sparse file of zeros that has no name.
func newImage(size int64) (*os.File, error) {
	image, err := os.CreateTemp("", "ec2sim")
	if err != nil {
		return nil, err
	}
	return image, errors.Join(os.Remove(image.Name()), image.Truncate(size))
}

// RemoveVolume deletes a volume that no instance holds.
func (c *Cloud) RemoveVolume(v *Volume) { c.With(func() { c.removeVolume(v) }) }

func (c *Cloud) removeVolume(v *Volume) {
	c.volumes = slices.DeleteFunc(slices.Clone(c.volumes), func(other *Volume) bool { return other == v })
	v.Image.Close()
}

// Volumes returns every volume, root volumes too, oldest first.
func (c *Cloud) Volumes() (volumes []*Volume) {
	c.With(func() { volumes = slices.Clone(c.volumes) })
	return volumes
}

// Path names the image to other programs, for as long as this process lives.
func (v *Volume) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), v.Image.Fd()) }

func (v *Volume) attachment() attachment {
	if len(v.history) == 0 {
		return attachment{}
	}
	return v.history[len(v.history)-1]
}

func (v *Volume) attachmentAt(moment time.Time) (a attachment) {
	for _, past := range v.history {
		if !past.since.After(moment) {
			a = past
		}
	}
	return a
}

func (v *Volume) tagsAt(moment time.Time) map[string]string {
	for _, former := range v.formerTags {
		if former.until.After(moment) {
			return former.tags
		}
	}
	return v.Tags
}

func (v *Volume) record(a attachment) {
	a.since = time.Now()
	v.history = append(v.history, a)
}

// Holder returns the instance that has the volume, or nil.
func (c *Cloud) Holder(v *Volume) (holder *Instance) {
	c.With(func() { holder = v.attachment().holder })
	return holder
}

// Attach attaches a volume at once, as a launch template does.
func (c *Cloud) Attach(v *Volume, instance *Instance, device string) error {
	c.With(func() { v.record(attachment{holder: instance, device: device, state: "attaching"}) })
	return c.settle(v)
}

// Detach frees a volume at once.
func (c *Cloud) Detach(v *Volume) error {
	c.With(func() {
		if a := v.attachment(); a.holder != nil {
			a.state = "detaching"
			v.record(a)
		}
	})
	return c.settle(v)
}

// settle ends the attach or detach that a volume is in, if it still is.
func (c *Cloud) settle(v *Volume) (err error) {
	var a attachment
	var host Host
	c.With(func() {
		if a = v.attachment(); a.holder != nil {
			host = a.holder.Host
		}
	})
	var next attachment
	switch a.state {
	case "attaching":
		if next = (attachment{holder: a.holder, device: a.device, state: "attached"}); host != nil {
			err = host.Plug(v, a.device)
		}
	case "detaching":
		if host != nil {
			err = host.Unplug(v)
		}
	default:
		return nil
	}
	c.With(func() {
		if v.attachment() == a && err == nil {
			v.record(next)
		}
	})
	return err
}

// settleLater leaves the volume stuck if its host fails, as EC2 would.
func (c *Cloud) settleLater(v *Volume) {
	c.after(c.AttachDelay, func() {
		if err := c.settle(v); err != nil {
			fmt.Fprintf(os.Stderr, "ec2sim: %s is stuck: %v\n", v.ID, err)
		}
	})
}
