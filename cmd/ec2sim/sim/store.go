package sim

import (
	"crypto/rand"
	"errors"
)

// NewInstanceStore returns a local disk of zeros, for Machine.Plug. Its ID is its NVMe serial.
func (c *Cloud) NewInstanceStore(size int64) (*Volume, error) {
	image, err := newImage(size)
	if err != nil {
		return nil, err
	}
	v := &Volume{ID: "AWS" + rand.Text()[:17], Size: size, Image: image, local: true}
	c.With(func() { c.localDisks = append(c.localDisks, v) })
	return v, nil
}

// AddInstanceStore plugs in a local disk of zeros. It keeps its data through a Reboot.
func (m *Machine) AddInstanceStore(size int64) (*Volume, error) {
	v, err := m.cloud.NewInstanceStore(size)
	if err != nil {
		return nil, err
	}
	return v, m.Plug(v, "")
}

// StopAndStart is a Reboot on another host, whose instance store disks are blank.
func (m *Machine) StopAndStart() error {
	return m.restart(func(v *Volume) error {
		if !v.local {
			return nil
		}
		return errors.Join(v.Image.Truncate(0), v.Image.Truncate(v.Size))
	})
}
