package store

import (
	"cmp"
	"context"
	"strings"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/internal/setup"
)

// What to do with the disks. The last two are also modes of mdadm.
const (
	actionUse      = "use"
	actionAssemble = "assemble"
	actionCreate   = "create"
)

// An array is what was seen of several disks.
type array struct {
	uuid    string
	members []member
	// running is the kernel's name for an array that holds every disk, or "".
	running string
	// creating means that this instance began to create the array, and has never seen it run.
	creating bool
}

type member struct {
	path      string
	signature probe.Signature
	// sample is taken only of a disk with no signature.
	sample  probe.Sample
	holders []string
}

func (a array) paths() (paths []string) {
	for _, m := range a.members {
		paths = append(paths, m.path)
	}
	return paths
}

func (a array) String() string { return "a RAID 0 of " + strings.Join(a.paths(), ", ") }

func (a array) has(m member) bool {
	return m.signature.Type == "linux_raid_member" && m.signature.UUID == a.uuid
}

func observe(ctx context.Context, disks []string, intents setup.Intents) (array, error) {
	uuid := arrayUUID(disks)
	var members []member
	for _, name := range disks {
		disk, err := blockdev.Load(name)
		if err != nil {
			return array{}, err
		}
		m := member{path: disk.Path, holders: blockdev.Holders(name)}
		if m.signature, err = probe.Identify(ctx, disk.Path); err == nil && m.signature.IsNothing() {
			m.sample, err = probe.TakeFrom(disk.Path, disk.Size)
		}
		if err != nil {
			return array{}, err
		}
		members = append(members, m)
	}
	return array{uuid, members, blockdev.Whole(disks), intents.Intent(creationKey(uuid)) != ""}, nil
}

// judge is pure, and the only way to `mdadm --create`.
func judge(a array) (action string, err error) {
	var ours, unused []string
	for _, m := range a.members {
		blank := m.sample.Zeros && m.signature.Table == "" || m.sample.Noise
		// An interrupted mdadm may have zeroed a few blocks among the noise.
		untouched := len(m.sample.Superblocks) == 0 && (blank || a.creating && !m.sample.SomeData)
		switch {
		case a.has(m):
			ours = append(ours, m.path)
		case m.signature.Type == "linux_raid_member":
			return "", problem.Refused("%s is part of another program's RAID array, or of one that has lost a disk", m.path).WithRemedy(IfForeign)
		case !m.signature.IsNothing():
			return "", problem.Refused("%s holds another program's signature (%s)", m.path, cmp.Or(m.signature.Type, m.signature.Table, "several")).WithRemedy(IfForeign)
		case len(m.holders) > 0:
			return "", problem.Refused("%s is in use by %s", m.path, strings.Join(m.holders, ", ")).WithRemedy(IfForeign)
		case !untouched:
			return "", problem.Refused("%s has no signature but is not blank", m.path).WithRemedy(IfForeign)
		default:
			unused = append(unused, m.path)
		}
	}
	switch {
	case len(unused) == 0 && a.running != "":
		return actionUse, nil
	case len(unused) == 0:
		return actionAssemble, nil
	case len(ours) == 0 || a.creating:
		return actionCreate, nil
	}
	return "", problem.Refused("%s is part of this node's array, but %s no longer is", ours[0], unused[0]).WithRemedy(IfForeign)
}
