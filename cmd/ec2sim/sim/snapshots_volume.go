package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"
)

// A volumeRequest is remembered for its client token.
type volumeRequest struct {
	token, form string
	volume      *Volume
}

func (c *Cloud) createVolumeResources(r request) []resource {
	created := c.volumeResource("*")
	created.requestTags = r.tagsOnCreation("volume")
	return append(c.namedSnapshot(r), created)
}

// createVolume makes volumes only from snapshots.
func (c *Cloud) createVolume(r request) (any, *Fault) {
	token, form := r.form.Get("ClientToken"), r.form.Encode()
	for _, earlier := range c.snapshots.requests {
		if earlier.token == token && (earlier.form != form || c.volume(earlier.volume.ID) == nil) {
			return nil, fault("IdempotentParameterMismatch", "The client token has been used with other parameters.")
		} else if earlier.token == token {
			return earlier.volume.xml(earlier.volume.attachment(), earlier.volume.Tags), nil
		}
	}
	s, failure := c.snapshotIn(c.regionOf(r), r.form.Get("SnapshotId"))
	if failure != nil {
		return nil, failure
	}
	v := &Volume{
		Zone: r.form.Get("AvailabilityZone"), Tags: r.tagsOnCreation("volume"), Type: cmp.Or(r.form.Get("VolumeType"), "gp2"),
		Snapshot: s.ID, Size: s.size, Encrypted: s.encrypted, KMSKey: s.kmsKey, State: "creating",
	}
	if size, err := strconv.ParseInt(r.form.Get("Size"), 10, 32); err == nil {
		v.Size = size << 30
	}
	if r.form.Has("KmsKeyId") {
		v.Encrypted, v.KMSKey = true, r.form.Get("KmsKeyId")
	}
	v.IOPS, _ = strconv.Atoi(r.form.Get("Iops")) // none means the type's default
	v.Throughput, _ = strconv.Atoi(r.form.Get("Throughput"))
	switch {
	case s.State != "completed":
		return nil, fault("IncorrectState", "Snapshot is in invalid state - %s", s.State)
	case v.Size < s.size, r.form.Has("KmsKeyId") && r.form.Get("Encrypted") != "true":
		return nil, fault("InvalidParameterValue", "The volume is smaller than its snapshot, or KmsKeyId is given without Encrypted.")
	case v.IOPS > 0 && !slices.Contains([]string{"gp3", "io1", "io2"}, v.Type), v.Throughput > 0 && v.Type != "gp3":
		return nil, fault("InvalidParameterCombination", "The parameter iops or throughput is not supported for %s volumes.", v.Type)
	case checkNewTags(v.Tags) != nil:
		return nil, checkNewTags(v.Tags)
	}
	if err := c.addVolume(v); err != nil {
		return nil, fault("InternalError", "%v", err)
	}
	if s.image != nil {
		// cp gives the image the snapshot's size.
		if err := errors.Join(copyImage(s.image, v.Image), v.Image.Truncate(v.Size)); err != nil {
			return nil, fault("InternalError", "%v", err)
		}
	}
	c.snapshots.requests = append(c.snapshots.requests, volumeRequest{token, form, v})
	reply := v.xml(attachment{}, v.Tags)
	if v.State = ""; v.KMSKey != "" && v.KMSKey == c.snapshots.rules.UnusableKey {
		c.removeVolume(v)
	}
	return reply, nil
}

func copyImage(from, to *os.File) error {
	if from == nil {
		return nil
	}
	cp := exec.CommandContext(context.Background(), "cp", "--sparse=always", "/dev/fd/3", "/dev/fd/4")
	cp.ExtraFiles = []*os.File{from, to}
	if output, err := cp.CombinedOutput(); err != nil {
		return fmt.Errorf("cp: %w: %s", err, output)
	}
	return nil
}

// copyAtOneInstant copies the images of one instance as a power cut would leave them, without what is
// still in its page cache. Copying takes time, so it starts over if anything was written meanwhile.
func copyAtOneInstant(volumes []*Volume) (images []*os.File, err error) {
	for _, v := range volumes {
		image, err := newImage(v.Size)
		if err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	for try := 0; ; try++ {
		before, err := lastWrites(volumes)
		time.Sleep(10 * time.Millisecond) // a file's time may be as coarse as this
		for i, v := range volumes {
			err = errors.Join(err, copyImage(v.Image, images[i]))
		}
		after, statErr := lastWrites(volumes)
		if err := errors.Join(err, statErr); err != nil || slices.Equal(before, after) {
			return images, err
		}
		if machine, ok := volumes[0].attachment().holder.Host.(*Machine); ok && try == 0 {
			if err := machine.pause(); err != nil {
				return nil, err
			}
			defer machine.resume() //nolint:errcheck // it may have lost its power
		}
	}
}

func lastWrites(volumes []*Volume) (times []int64, err error) {
	for _, v := range volumes {
		info, err := v.Image.Stat()
		if err != nil {
			return nil, err
		}
		times = append(times, info.ModTime().UnixNano())
	}
	return times, nil
}
