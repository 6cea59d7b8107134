// Package store is the instance store as a source: one disk as it is, or several as a RAID 0.
package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/internal/setup"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

// IfForeign is the remedy for disks that another program has used.
const IfForeign = "take `instance_store` out of the config, or, if nothing needs the disks' content, erase it with `blkdiscard`"

// tries allows for losing races with udev, which assembles arrays by itself as their disks appear.
const tries = 10

// provenance is that of every instance store: the hardware encrypts it, and it is copied from nothing.
func provenance(context.Context) (setup.Provenance, error) {
	return setup.Provenance{Encrypted: true}, nil
}

// Unassembled stands for an array that is not running yet.
func Unassembled() setup.Device { return setup.Device{Provenance: provenance} }

func device(id, name string) setup.Device {
	return setup.Device{ID: id, Path: "/dev/" + name, StableName: blockdev.StableName(name), Provenance: provenance}
}

func diskDevice(name string) setup.Device { return device(blockdev.Serial(name), name) }

// arrayUUID follows from the disks' serials. So our array is known without a record, whatever the
// kernel calls it and its disks, and another host's disks are never taken for it.
func arrayUUID(disks []string) string {
	serials := make([]string, len(disks))
	for i, disk := range disks {
		serials[i] = blockdev.Serial(disk)
	}
	sum := sha256.Sum256([]byte("nodeagent " + strings.Join(serials, " ")))
	return probe.FormatUUID(sum[:16])
}

// creationKey is the intent under which the creation of an array is recorded, apart from its mkfs.
func creationKey(uuid string) string { return "array-" + uuid }

// Plan returns the steps that would make the disks one device, and that device.
func Plan(ctx context.Context, disks []string, intents setup.Intents) ([]setup.Step, setup.Device, error) {
	if len(disks) == 1 {
		return nil, diskDevice(disks[0]), nil
	}
	seen, action, err := decide(ctx, disks, intents)
	switch {
	case err != nil:
		return nil, setup.Device{}, err
	case action == actionUse:
		return nil, device(seen.uuid, seen.running), nil
	}
	return []setup.Step{{Action: action, Detail: seen.String()}}, Unassembled(), nil
}

// Assemble makes the disks one device.
func Assemble(ctx context.Context, disks []string, intents setup.Intents, wait poll.Waiter) (whole setup.Device, err error) {
	if len(disks) == 1 {
		return diskDevice(disks[0]), nil
	}
	for _, disk := range disks {
		if err := setup.AwaitNode(ctx, wait, diskDevice(disk)); err != nil {
			return whole, err
		}
	}
	var failure error
	tried := 0
	err = wait.Until(ctx, setup.DevicePace, func() error {
		for {
			seen, action, err := decide(ctx, disks, intents)
			switch {
			case err != nil:
				return err
			case action == actionUse:
				whole = device(seen.uuid, seen.running)
				return setup.DropIntent(intents, creationKey(seen.uuid))
			case tried == tries:
				return problem.New("%s does not start: %v", seen, failure).WithRemedy("look at /proc/mdstat and `dmesg`")
			}
			tried++
			wait.Log.Infof("%s %s", action, seen)
			if failure = seen.perform(ctx, action, intents); failure != nil {
				return poll.Pending("the array to start (%v)", failure)
			}
		}
	})
	return whole, err
}

func decide(ctx context.Context, disks []string, intents setup.Intents) (array, string, error) {
	seen, err := observe(ctx, disks, intents)
	if err != nil {
		return seen, "", err
	}
	action, err := judge(seen)
	if err == nil && action != actionUse && !tool.Exists("mdadm") {
		err = problem.New("the instance store has %d disks, and joining them needs mdadm, which is not on PATH", len(disks)).
			WithRemedy("install the package mdadm in the image")
	}
	return seen, action, err
}

func (a array) perform(ctx context.Context, action string, intents setup.Intents) error {
	// An array that lacks a disk holds the others without running.
	var stopped []string
	for _, m := range a.members {
		for _, holder := range m.holders {
			if slices.Contains(stopped, holder) {
				continue
			}
			if _, err := tool.Run(ctx, "mdadm", "--stop", "/dev/"+holder); err != nil {
				return err
			}
			stopped = append(stopped, holder)
		}
	}
	// --config keeps an image's mdadm.conf, which is about another host's disks, out of it.
	args := []string{"--" + action, freeName(), "--config=none", "--uuid=" + a.uuid}
	if action == actionCreate {
		if err := intents.SetIntent(creationKey(a.uuid), a.uuid); err != nil {
			return err
		}
		// A chunk of 256 KiB is the most that suits the XFS log. With any homehost, a new hostname changes nothing.
		args = append(args, "--run", "--level=0", "--metadata=1.2", "--chunk=256", "--homehost=any", "--name=nodeagent", fmt.Sprint("--raid-devices=", len(a.members)))
	}
	_, err := tool.Run(ctx, "mdadm", append(args, a.paths()...)...)
	return err
}

// freeName counts down from md127, as mdadm does.
func freeName() string {
	taken, number := blockdev.Names(), 127
	for number > 0 && slices.Contains(taken, fmt.Sprint("md", number)) {
		number--
	}
	return fmt.Sprint("/dev/md", number)
}
