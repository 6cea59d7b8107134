package volumes

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
)

const (
	// lookTimeout is far more than one read takes, even on a volume at its IOPS limit.
	lookTimeout = 5 * time.Second
	// leastAvailable is where a volume starts to count as full.
	leastAvailable = 16 << 20
)

// Place is a volume that was once ready, and where it belongs.
type Place struct {
	Ready
	Mount string
	// ReadOnly means that the config asks for that.
	ReadOnly bool
}

// Condition says whether a volume works.
type Condition string

// The conditions. A node can still enter service with a full volume, but not with the other faults.
const (
	Working  Condition = "ok"
	Missing  Condition = "missing"
	Dead     Condition = "dead"
	ReadOnly Condition = "read-only"
	Full     Condition = "full"
)

// Usage is where a volume is now, and whether it works.
type Usage struct {
	Condition Condition
	// Problem explains any condition but Working, with a remedy.
	Problem error
	// Disk is empty if the volume is not attached.
	Disk string
	// Mounted means that it is on its mount point and answers. The rest is set only then.
	Mounted    bool
	Filesystem string
	Used, Size uint64
	// Available is the bytes that an ordinary user can still write.
	Available, FreeInodes uint64
	// Growable means that Manager.Grow has work to do. Only root can tell.
	Growable bool
	// Empty means that it holds nothing but lost+found, other volumes' mount points and the agent's files.
	// Only Inspect sets it.
	Empty bool
}

// Check asks the kernel whether each volume works now. It needs no network and no privilege, runs no
// program and writes nothing. It looks at all volumes side by side, and takes one that hangs for dead.
func Check(places []Place) ([]Usage, error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	here, usages := blockdev.BySerial(), make([]Usage, len(places))
	var looks sync.WaitGroup
	for i, place := range places {
		nodes := blockdev.List(place.kernelName(here))
		if len(nodes) == 0 {
			usages[i] = Usage{Condition: Missing, Problem: place.gone()}
			continue
		}
		looks.Go(func() {
			usage, answered := withinTimeout(place, lookTimeout, func() Usage { return place.look(nodes, mounts) })
			if !answered {
				usage = Usage{Condition: Dead, Problem: problem.New("%s is dead: it has not answered for %s", cmp.Or(place.Mount, nodes[0].Path), lookTimeout).
					WithRemedy("look at the volume's status checks in EC2, and at `dmesg`")}
			}
			usage.Disk = nodes[0].Path
			usages[i] = usage
		})
	}
	looks.Wait()
	return usages, nil
}

// Inspect is Check, and also finds out which volumes are empty.
func Inspect(places []Place, agentFiles []string) ([]Usage, error) {
	usages, err := Check(places)
	if err != nil || !slices.ContainsFunc(usages, func(u Usage) bool { return u.Mounted }) {
		return usages, err
	}
	var ours []string
	for _, place := range places {
		ours = append(ours, filesystem.Resolve(place.Mount))
	}
	for _, path := range agentFiles {
		ours = append(ours, filesystem.Resolve(path))
	}
	for i := range usages {
		if usages[i].Mounted {
			usages[i].Empty, _ = filesystem.IsEmpty(ours[i], ours) // what cannot be listed is not known to be empty
		}
	}
	return usages, nil
}

// kernelName finds the disk again, given the EBS disks by id. NVMe names change at a reboot.
func (p Place) kernelName(here map[string]string) string {
	switch last := filepath.Base(p.Disk); {
	case p.ID == storeID:
		return blockdev.Whole(blockdev.StoreDisks())
	case p.Disk != "" && !strings.HasPrefix(last, "nvme"):
		return last // Xen names follow the attachment
	}
	return here[p.ID]
}

func (p Place) gone() error {
	return problem.New("%s is missing: its disk is not attached", cmp.Or(p.Mount, p.ID, "the volume")).WithRemedy("run `nodeagent attach`")
}

// look can block for ever.
func (p Place) look(nodes blockdev.Nodes, mounts filesystem.Table) Usage {
	if p.Mount == "" {
		if err := blockdev.Ping(nodes[0].Path); err != nil {
			return Usage{Condition: Dead, Problem: problem.New("%s is dead: %w", nodes[0].Path, err).WithRemedy("look at the volume's status checks in EC2, and at `dmesg`")}
		}
		return Usage{Condition: Working}
	}
	point := filesystem.Resolve(p.Mount)
	mounted := mounts.At(point)
	if mounted == nil || !mounted.Whole || nodes.Path(mounted.Device) == "" {
		return Usage{Condition: Missing, Problem: p.unreached(point, nodes, mounts)}
	}
	node := nodes[slices.IndexFunc(nodes, func(n blockdev.Node) bool { return n.Number == mounted.Device })]
	space, err := filesystem.Ask(*mounted)
	// An ordinary user may not be able to reach the mount point, and then has only the mount table.
	measured := !errors.Is(err, fs.ErrPermission)
	if err == nil {
		err = blockdev.Ping(node.Path)
	}
	if err != nil && measured {
		return Usage{Condition: Dead, Problem: problem.New("the filesystem on %s is dead: %w", p.Mount, err).
			WithRemedy("look at `dmesg` for the cause, then stop the service, unmount %s and run `nodeagent attach`", p.Mount)}
	}
	condition, why := p.judge(mounted.ReadOnly, space, measured)
	size, _ := filesystem.Size(node.Path, point, mounted.Type) // not knowing only means not growing
	return Usage{
		Condition: condition, Problem: why, Mounted: true, Filesystem: mounted.Type,
		Used: space.Used, Size: space.Size, Available: space.Available, FreeInodes: space.FreeInodes,
		Growable: !mounted.ReadOnly && filesystem.CanGrow(size, node.Size),
	}
}

// judge gives the condition of a filesystem that answers.
func (p Place) judge(readOnly bool, space filesystem.Space, measured bool) (Condition, error) {
	switch {
	case readOnly && !p.ReadOnly:
		return ReadOnly, problem.New("%s is read-only, and the config does not say `ro`", p.Mount).
			WithRemedy("look at `dmesg` for a disk error, then stop the service, unmount %s and run `nodeagent attach`", p.Mount)
	case readOnly || !measured: // nothing is going to be written, or nothing is known
	case space.Available < leastAvailable:
		return Full, problem.New("%s is full, with %d KiB available", p.Mount, space.Available>>10).WithRemedy("delete files, or enlarge the volume")
	case space.Inodes > 0 && space.FreeInodes == 0:
		return Full, problem.New("%s is full: it has no free inode", p.Mount).WithRemedy("delete files, or enlarge the volume")
	}
	return Working, nil
}

// unreached says why a path does not lead to the volume's filesystem root.
func (p Place) unreached(point string, nodes blockdev.Nodes, mounts filesystem.Table) error {
	listed := slices.ContainsFunc(mounts, func(m filesystem.Mounted) bool { return m.Point == point && m.Whole && nodes.Path(m.Device) != "" })
	switch other := mounts.Reached(point); {
	case other != nil && listed:
		return problem.New("%s is missing: the mount of %s on %s covers it", p.Mount, other.Source, other.Point).
			WithRemedy("unmount %s, and take it out of /etc/fstab", other.Point)
	case mounts.At(point) != nil:
		return problem.New("%s is missing: %s is mounted there in its place", p.Mount, other.Source).WithRemedy("unmount that, and run `nodeagent attach`")
	}
	return problem.New("%s is missing: the volume is not mounted there", p.Mount).WithRemedy("run `nodeagent attach`")
}
