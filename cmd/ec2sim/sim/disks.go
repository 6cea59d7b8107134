package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const sectorSize = 512

// A disk is a volume that is plugged in.
type disk struct {
	volume       *Volume
	device, name string
	// loops are the whole disk, then each partition.
	loops []loop
	// published are the paths to remove when it is unplugged.
	published []string
}

// A loop device frees itself once its file is closed and nothing is mounted from it.
type loop struct {
	file   *os.File
	number uint64
}

// Plug makes a volume appear in /sys and /dev, as the kernel and udev would.
func (m *Machine) Plug(v *Volume, device string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inside == nil {
		return nil
	}
	return m.plug(v, device)
}

func (m *Machine) plug(v *Volume, device string) error {
	partitions, err := partitionsOf(v)
	if err != nil {
		return err
	}
	return m.inside.enter(func() error {
		d, err := m.openDisk(v, device, partitions...)
		if err != nil {
			return err
		}
		return m.publish(d)
	})
}

// Unplug takes a volume out of /sys and /dev.
func (m *Machine) Unplug(v *Volume) error {
	err := m.Do(func() (err error) {
		i := slices.IndexFunc(m.disks, func(d *disk) bool { return d.volume == v })
		d := m.disks[i]
		for _, path := range slices.Backward(d.published) {
			err = errors.Join(err, os.RemoveAll(path))
		}
		d.close()
		m.disks = slices.Delete(m.disks, i, i+1)
		return err
	})
	if errors.Is(err, errPoweredOff) {
		return nil
	}
	return err
}

// Resize grows a volume that is plugged in.
func (m *Machine) Resize(v *Volume, size int64) error {
	m.cloud.With(func() { v.Size = size })
	return m.Do(func() error {
		d := m.disks[slices.IndexFunc(m.disks, func(d *disk) bool { return d.volume == v })]
		return errors.Join(v.Image.Truncate(size), unix.IoctlSetInt(int(d.loops[0].file.Fd()), unix.LOOP_SET_CAPACITY, 0),
			writeFile(filepath.Join("/sys/block", d.name, "size"), fmt.Sprintln(size/sectorSize), 0o444))
	})
}

// An extent is a partition, in sectors. The zero value is the whole disk.
type extent struct{ start, length uint64 }

func partitionsOf(v *Volume) (partitions []extent, err error) {
	signature := make([]byte, 2)
	if _, err := v.Image.ReadAt(signature, sectorSize-2); err != nil || string(signature) != "\x55\xaa" {
		return nil, err
	}
	// A table that partx cannot read gives no partitions, as it would give the kernel none.
	table, _ := exec.CommandContext(context.Background(), "partx", "--noheadings", "--output", "START,SECTORS", v.Path()).Output()
	for line := range strings.Lines(string(table)) {
		var e extent
		if _, err := fmt.Sscan(line, &e.start, &e.length); err != nil {
			return nil, fmt.Errorf("partx printed %q: %w", line, err)
		}
		partitions = append(partitions, e)
	}
	return partitions, nil
}

func (m *Machine) onXen(v *Volume) bool { return m.options.Xen && !v.local }

func (m *Machine) openDisk(v *Volume, device string, partitions ...extent) (*disk, error) {
	d := &disk{volume: v, device: device}
	for n := 0; d.name == "" || slices.ContainsFunc(m.disks, func(other *disk) bool { return other.name == d.name }); n++ {
		d.name = fmt.Sprintf("nvme%dn1", n)
	}
	if m.onXen(v) {
		d.name = "xvd" + slot(device)
	}
	m.disks = append(m.disks, d)
	for _, e := range append([]extent{{}}, partitions...) {
		l, err := m.openLoop(v.Image, e)
		// Another process may take the free device first.
		for errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO) {
			l, err = m.openLoop(v.Image, e)
		}
		if err != nil {
			return nil, fmt.Errorf("set up a loop device: %w", err)
		}
		d.loops = append(d.loops, l)
	}
	return d, nil
}

func (m *Machine) openLoop(image *os.File, e extent) (l loop, err error) {
	const node, loopMajor = "/dev/.loop", 7
	minor, err := unix.IoctlRetInt(int(m.loopControl.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return l, err
	}
	l.number = unix.Mkdev(loopMajor, uint32(minor))
	if err := unix.Mknod(node, unix.S_IFBLK|0o600, int(l.number)); err != nil {
		return l, err
	}
	defer os.Remove(node)
	if l.file, err = os.OpenFile(node, os.O_RDWR, 0); err != nil {
		return l, err
	}
	info := unix.LoopInfo64{Offset: e.start * sectorSize, Sizelimit: e.length * sectorSize, Flags: unix.LO_FLAGS_AUTOCLEAR}
	if err = unix.IoctlLoopConfigure(int(l.file.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: info}); err != nil {
		l.file.Close()
	}
	return l, err
}

// publish lists the disk in /sys/block last, when everything that it leads to is there.
func (m *Machine) publish(d *disk) (err error) {
	model, serial := "Amazon Elastic Block Store", strings.Replace(d.volume.ID, "-", "", 1)
	if d.volume.local {
		model = "Amazon EC2 NVMe Instance Storage"
	}
	dir := filepath.Join("/sys/devices", d.name)
	write := func(path string, value any) { err = errors.Join(err, writeFile(path, fmt.Sprintln(value), 0o444)) }
	link := func(path, target string) {
		d.published = append(d.published, path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
	}
	d.published = append(d.published, dir)
	for i, l := range d.loops {
		name, own, suffix := d.name, dir, ""
		if i > 0 {
			if name, suffix = fmt.Sprintf("%sp%d", d.name, i), fmt.Sprint("-part", i); m.onXen(d.volume) {
				name = fmt.Sprint(d.name, i)
			}
			own = filepath.Join(dir, name)
			write(own+"/partition", i)
		}
		size, seekErr := l.file.Seek(0, io.SeekEnd)
		write(own+"/size", size/sectorSize)
		write(own+"/dev", fmt.Sprintf("%d:%d", unix.Major(l.number), unix.Minor(l.number)))
		err = errors.Join(err, seekErr, unix.Mknod("/dev/"+name, unix.S_IFBLK|0o660, int(l.number)))
		if d.published = append(d.published, "/dev/"+name); !m.onXen(d.volume) {
			link("/dev/disk/by-id/nvme-"+strings.ReplaceAll(model, " ", "_")+"_"+serial+suffix, "../../"+name)
		}
	}
	if !m.onXen(d.volume) {
		write(dir+"/device/serial", fmt.Sprintf("%-20s", serial))
		write(dir+"/device/model", fmt.Sprintf("%-40s", model))
	}
	link("/sys/block/"+d.name, dir)
	return err
}

// awaitUnmount waits for the kernel, which drops a dead namespace's mounts in the background.
func (d *disk) awaitUnmount() {
	for _, l := range d.loops {
		for started := time.Now(); time.Since(started) < time.Minute; time.Sleep(2 * time.Millisecond) {
			exclusive, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", l.file.Fd()), os.O_RDONLY|unix.O_EXCL, 0)
			if exclusive.Close(); !errors.Is(err, unix.EBUSY) {
				break
			}
		}
	}
}

func (d *disk) close() {
	for _, l := range d.loops {
		_ = l.file.Sync() // the image is all that the next holder gets
		l.file.Close()
	}
}
