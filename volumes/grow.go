package volumes

import (
	"context"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
)

// Grow extends a mounted, working filesystem whose disk has grown. It does nothing else, and calls no AWS API.
func (m *Manager) Grow(ctx context.Context, v Spec, r Ready) (grown bool, err error) {
	place := Place{Ready: r, Mount: v.Mount, ReadOnly: v.ReadOnly()}
	before, err := Check([]Place{place})
	if err != nil || !before[0].Growable {
		return false, err
	}
	mounts, err := filesystem.Mounts()
	if err != nil {
		return false, err
	}
	point := filesystem.Resolve(v.Mount)
	mounted, nodes := mounts.At(point), blockdev.List(place.kernelName(blockdev.BySerial()))
	if mounted == nil || nodes.Path(mounted.Device) == "" {
		return false, nil
	}
	// Holding the filesystem root keeps it mounted: resize2fs would work on an unmounted disk too.
	root, err := filesystem.OpenTop(point, mounted.Device)
	if err != nil {
		return false, err
	}
	defer root.Close()
	m.Wait.Log.Named(v.Name).Infof("grow %s to fill its disk", point)
	err = filesystem.Grow(ctx, nodes.Path(mounted.Device), point, mounted.Type)
	return err == nil, err
}
