package volumes

import (
	"fmt"
	"slices"
	"strings"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
)

// The actions of a plan, in the order in which they happen.
const (
	actionWait    = "wait"
	actionAttach  = "attach"
	actionLink    = "link"
	actionFormat  = "format"
	actionCheck   = "check"
	actionMount   = "mount"
	actionLabel   = "label"
	actionStamp   = "stamp"
	actionGrow    = "grow"
	actionOwn     = "own"
	actionMode    = "mode"
	actionFstab   = "fstab"
	actionUnmount = "unmount"
	actionDetach  = "detach"
)

// growSlack is more than mkfs leaves unused at the end of a disk, and less than EBS's least growth, 1 GiB.
const growSlack = 256 << 20

// Step is one change.
type Step struct {
	Action string `json:"action"`
	Detail string `json:"detail"`
	// KnownAfter is "attach" or "mount" for a step that depends on a disk which cannot be read yet.
	KnownAfter string `json:"known_after,omitempty"`
}

// A decision is the steps for one volume, and what they act on.
type decision struct {
	steps    []Step
	warnings []string
	device   blockdev.Device
	kind     string
	fstab    fstab.Entry
}

func (d *decision) add(action, format string, args ...any) {
	d.addAfter("", action, format, args...)
}

func (d *decision) addAfter(knownAfter, action, format string, args ...any) {
	d.steps = append(d.steps, Step{action, fmt.Sprintf(format, args...), knownAfter})
}

func (d *decision) warn(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

func (d *decision) has(action string) bool {
	return slices.ContainsFunc(d.steps, func(s Step) bool { return s.Action == action && s.KnownAfter == "" })
}

// foreignStampError is the one refusal that comes after a mount, and so must undo it.
type foreignStampError struct{ stamp, nodeID string }

func (e *foreignStampError) Error() string {
	return fmt.Sprintf("it belongs to node %q, and this is node %q; check the node_id and the volume's tags, or set `adopt: true` to take it over", e.stamp, e.nodeID)
}

// plan decides what a volume still needs. It is a pure function of its arguments.
func plan(v Spec, seen observation) (d decision, err error) {
	if seen.disk == nil {
		d.planAttach(v, seen)
	} else if seen.needsLink {
		d.add(actionLink, "%s -> %s", v.Device, seen.disk.Path)
	}
	if v.Mount == "" {
		return d, nil
	}
	if seen.ownerErr != nil {
		d.warn("%v; owner %s is applied once it exists", seen.ownerErr, v.Owner)
	}
	if seen.top != nil {
		err = d.planMounted(v, seen)
		return d, err
	}
	if err := checkVacant(seen); err != nil {
		return d, err
	}
	if seen.disk == nil {
		if !v.NeverFormat && (seen.record == nil || seen.record.Origin == "") {
			d.addAfter(actionAttach, actionFormat, "as %s, only if blank", v.Filesystem)
		}
		d.addAfter(actionAttach, actionMount, "on %s", seen.point)
	} else if err := d.planMount(v, seen); err != nil {
		return d, err
	}
	d.foresee(v, seen)
	return d, nil
}

func (d *decision) planAttach(v Spec, seen observation) {
	switch {
	case seen.record == nil:
	case seen.record.AttachmentTo(seen.instance) != nil:
		d.add(actionWait, "for the attachment, which is %s", seen.record.AttachmentTo(seen.instance).State)
		return
	case len(seen.record.Attachments) > 0:
		d.add(actionWait, "for %s to let go", seen.record.Attachments[0].Instance)
	case seen.record.State != "available":
		d.add(actionWait, "for the volume, which is %s", seen.record.State)
	}
	d.add(actionAttach, "at %s", v.Device)
}

// checkVacant makes sure that mounting would neither hide a mount nor make a second one.
func checkVacant(seen observation) error {
	if err := CheckMountPoint(seen.point); err != nil {
		return refuse("%w", err)
	}
	for _, mounted := range seen.mounts {
		switch {
		case mounted.Point == seen.point:
			return refuse("%s is already mounted on %s; unmount it, or choose another mount point", seen.mounts.At(seen.point).Source, seen.point)
		case seen.owns(mounted):
			return refuse("it is mounted on %s, not on %s; unmount it there, or correct `mount`", mounted.Point, seen.point)
		case filesystem.Below(mounted.Point, seen.point):
			return refuse("mounting it on %s would hide the mount on %s; unmount that first", seen.point, mounted.Point)
		}
	}
	return nil
}

// CheckMountPoint rejects a path where a mount would hide the system, or nodeagent's own state.
func CheckMountPoint(path string) error {
	for _, vital := range []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/proc", "/run/nodeagent", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin", "/var/lib/nodeagent"} {
		if path == vital || filesystem.Below(vital, path) {
			return fmt.Errorf("a mount on %s would hide %s; choose a directory of its own, such as /var/lib/kafka", path, vital)
		}
	}
	return nil
}

func (d *decision) planMount(v Spec, seen observation) error {
	verdict, err := judge(v, seen)
	if err != nil {
		return err
	}
	d.device, d.kind = verdict.device, seen.content.Type
	if verdict.blankBecause != "" {
		d.kind = v.Filesystem
		d.add(actionFormat, "%s as %s, because %s", d.device.Path, d.kind, verdict.blankBecause)
	} else if filesystem.IsExt(d.kind) && !v.ReadOnly() {
		d.add(actionCheck, "%s with e2fsck -p", d.device.Path)
	}
	d.add(actionMount, "%s (%s) on %s", d.device.Path, d.kind, seen.point)
	d.fstab = fstabEntry(v, seen, d.device, d.kind)
	return nil
}

// foresee lists what may follow the mount. A real run observes again and plans these afresh.
func (d *decision) foresee(v Spec, seen observation) {
	if v.Adopt {
		d.addAfter(actionMount, actionStamp, "as node %q, whoever stamped it before", seen.nodeID)
	} else {
		d.addAfter(actionMount, actionStamp, "as node %q, or stop if it is another node's", seen.nodeID)
	}
	if !d.has(actionFormat) {
		d.addAfter(actionMount, actionGrow, "if the volume has grown")
	}
	if v.Owner != (Owner{}) {
		d.addAfter(actionMount, actionOwn, "by %s", v.Owner)
	}
	if v.Mode != nil {
		d.addAfter(actionMount, actionMode, "%04o", *v.Mode)
	}
	if v.Fstab {
		d.addAfter(actionMount, actionFstab, "one nofail line for %s", seen.point)
	}
}

func (d *decision) planMounted(v Spec, seen observation) error {
	top := seen.top
	if top.stamp != "" && top.stamp != seen.nodeID && !v.Adopt {
		return refuse("%w", &foreignStampError{top.stamp, seen.nodeID})
	}
	d.device, _ = seen.placed()
	d.kind = seen.content.Type
	readOnly := seen.mounts.At(seen.point).ReadOnly
	change := func(action, format string, args ...any) {
		if readOnly {
			d.warn("%s is mounted read-only, so this is left undone: %s %s", seen.point, action, fmt.Sprintf(format, args...))
		} else {
			d.add(action, format, args...)
		}
	}
	if top.unlabelled {
		change(actionLabel, "%s for SELinux", seen.point)
	}
	if top.stamp != seen.nodeID {
		change(actionStamp, "as node %q", seen.nodeID)
	}
	if top.size > 0 && d.device.Size-top.size > growSlack {
		change(actionGrow, "from %.1f to %.1f GiB", float64(top.size)/(1<<30), float64(d.device.Size)/(1<<30))
	}
	if want := seen.owner; want.UID >= 0 && want.UID != top.owner.UID || want.GID >= 0 && want.GID != top.owner.GID {
		change(actionOwn, "by %s, in place of %d:%d", v.Owner, top.owner.UID, top.owner.GID)
	}
	if v.Mode != nil && *v.Mode != top.mode {
		change(actionMode, "%04o, in place of %04o", *v.Mode, top.mode)
	}
	if v.Fstab {
		d.planFstab(v, seen)
	}
	return nil
}

func (d *decision) planFstab(v Spec, seen observation) {
	d.fstab = fstabEntry(v, seen, d.device, d.kind)
	detail := d.fstab.String()
	if d.fstab.Type == "" {
		d.warn("no fstab line for %s: on Xen only the UUID can name this disk, and that is missing or shared with another", seen.point)
		detail = "remove the line for " + seen.point
	}
	if edited, _ := fstab.Edit(seen.fstab, d.fstab); edited != seen.fstab {
		d.add(actionFstab, "%s", detail)
	}
}

// fstabEntry names the device so that a clone cannot be mounted in its place.
func fstabEntry(v Spec, seen observation, device blockdev.Device, kind string) fstab.Entry {
	entry := fstab.Entry{Source: device.ByID, Mount: seen.point, Type: kind, Options: v.mountOptions(kind, "nofail")}
	if entry.Source == "" {
		if seen.content.UUID == "" || seen.uuidShared {
			return fstab.Entry{Mount: seen.point}
		}
		entry.Source = "UUID=" + seen.content.UUID
	}
	if filesystem.IsExt(kind) && !v.ReadOnly() {
		entry.Pass = 2
	}
	return entry
}

func (v Spec) optionList() []string {
	return strings.FieldsFunc(strings.Join(v.Options, ","), func(r rune) bool { return r == ',' })
}

// mountOptions includes nouuid for XFS, so that a clone can be mounted beside its source.
func (v Spec) mountOptions(kind string, extra ...string) string {
	options := v.optionList()
	if kind == "xfs" {
		extra = append([]string{"nouuid"}, extra...)
	}
	for _, option := range extra {
		if !slices.Contains(options, option) {
			options = append(options, option)
		}
	}
	if len(options) == 0 {
		return "defaults"
	}
	return strings.Join(options, ",")
}
