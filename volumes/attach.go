package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/setup"
)

// A converged volume lacks at most its fstab line.
type converged struct {
	*claim
	job          *setup.Job
	last         setup.Plan
	ownerPending bool
}

// Attach brings the volumes into use side by side, parents before children. It returns those that
// passed every check, by name, even if others failed.
func (m *Manager) Attach(ctx context.Context, specs []Spec) (map[string]Ready, error) {
	points := m.allMountPoints(specs)
	if err := distinctMountPoints(points); err != nil {
		return nil, err
	}
	// A failure ends the waiting, but never a tool that is at work on another volume.
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	var (
		jobs     sync.WaitGroup
		mu       sync.Mutex
		passed   []converged
		failures []error
		mounted  = map[string]chan struct{}{}
		parents  = Parents(specs)
	)
	for _, v := range specs {
		mounted[v.Name] = make(chan struct{})
	}
	err := m.acquire(waiting, m.attachClaims(ctx, specs), points, func(c claim) {
		jobs.Go(func() {
			for _, parent := range parents[c.Name] {
				select {
				case <-mounted[parent]:
				case <-waiting.Done():
					return
				}
			}
			volume, err := m.converge(ctx, &c, points)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, c.withName(err))
				stopWaiting()
				return
			}
			passed = append(passed, volume)
			close(mounted[c.Name])
		})
	})
	if err != nil {
		stopWaiting()
	}
	jobs.Wait()
	if len(failures) == 0 || !errors.Is(err, context.Canceled) {
		failures = append(failures, err)
	}
	slices.SortFunc(passed, func(a, b converged) int { return cmp.Compare(points[a.Name], points[b.Name]) })
	ready, err := m.finish(ctx, passed)
	if err = errors.Join(append(failures, err)...); err == nil && len(ready) < len(specs) {
		err = context.Cause(ctx)
	}
	return ready, err
}

// distinctMountPoints refuses two paths that links make one.
func distinctMountPoints(points map[string]string) error {
	users := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(points)) {
		if first, taken := users[points[name]]; taken {
			return problem.Refused("the mount points of the volumes %s and %s are the same directory, %s", first, name, points[name]).
				WithRemedy("give each a directory of its own")
		}
		users[points[name]] = name
	}
	return nil
}

// ebsSpec adds what only an EBS volume has: a device name, a stamp and an fstab line.
func (m *Manager) ebsSpec(v Spec, points map[string]string) setup.Spec {
	spec := m.setupSpec(v, points)
	spec.Link, spec.Stamp, spec.Adopt, spec.Fstab = v.Device, m.NodeID, v.Adopt, v.Fstab
	spec.IfForeign = "leave out `mount` to only attach it, and open it in a hook"
	return spec
}

// device hands a claim to the filesystem layer.
func (m *Manager) device(ctx context.Context, c *claim) (setup.Device, error) {
	device := setup.Device{ID: c.id, Provenance: func(ctx context.Context) (setup.Provenance, error) { return m.provenance(ctx, c) }}
	if c.disk == "" {
		return device, nil
	}
	device.Path, device.StableName = "/dev/"+c.disk, blockdev.StableName(c.disk)
	if device.StableName != "" && blockdev.VolumeID(c.disk) != c.id {
		return device, fmt.Errorf("%s no longer has its serial, so it was probably detached", device.Path)
	}
	if c.Mount != "" || c.record != nil || c.LastID == c.id {
		return device, nil
	}
	// A disk that is new to us and yet mounted may be the root volume.
	mounts, err := filesystem.Mounts()
	if disk := blockdev.List(c.disk); slices.ContainsFunc(mounts, func(m filesystem.Mounted) bool { return disk.Has(m.Device) }) {
		err = m.describe(ctx, c)
	}
	return device, err
}

func (m *Manager) provenance(ctx context.Context, c *claim) (setup.Provenance, error) {
	if c.record == nil {
		if err := m.describe(ctx, c); err != nil {
			return setup.Provenance{}, err
		}
	}
	arrived := c.acceptedAt
	if a := m.attachment(c); a != nil && a.Since.After(arrived) {
		arrived = a.Since
	}
	return setup.Provenance{Origin: c.record.Origin, Encrypted: c.record.Encrypted, Arrived: arrived}, nil
}

func (m *Manager) converge(ctx context.Context, c *claim, points map[string]string) (converged, error) {
	device, err := m.device(ctx, c)
	if err != nil {
		return converged{}, err
	}
	spec, wait := m.ebsSpec(c.Spec, points), m.waiterFor(c.Name)
	job := setup.NewJob(spec, device, m.Intents, wait)
	last, err := job.Converge(ctx)
	return converged{c, job, last, c.Mount != "" && spec.Owner.Missing != nil}, err
}

// finish writes the fstab lines of the volumes that passed.
func (m *Manager) finish(ctx context.Context, passed []converged) (ready map[string]Ready, err error) {
	ready = map[string]Ready{}
	var entries []fstab.Entry
	for _, v := range passed {
		ready[v.Name] = Ready{ID: v.id, Disk: "/dev/" + v.disk, OwnerPending: v.ownerPending}
		if !m.Intents.Departure(v.id).IsZero() {
			m.Intents.SetDeparture(v.id, time.Time{})
		}
		// On Xen, a clone with the same UUID may have arrived since this volume was looked at.
		if v.Mount != "" && v.Fstab && len(passed) > 1 && blockdev.StableName(v.disk) == "" {
			if v.last, err = v.job.Plan(ctx); err != nil {
				return ready, v.withName(err)
			}
		}
		m.logWarnings(v.Name, v.last)
		if entry, detail, due := v.last.Line(); due {
			m.waiterFor(v.Name).Log.Infof("%s %s", setup.ActionFstab, detail)
			entries = append(entries, entry)
		}
	}
	return ready, fstab.Apply(ctx, m.Wait.Log, entries...)
}

func (m *Manager) logWarnings(name string, p setup.Plan) {
	for _, warning := range p.Warnings {
		m.waiterFor(name).Log.Warn(warning)
	}
}

// Own applies an owner that did not exist when the volume was attached.
func (m *Manager) Own(ctx context.Context, v Spec, r Ready) error {
	if r.ID == storeID {
		_, err := m.AttachStore(ctx, v)
		return err
	}
	c := &claim{Spec: v, id: r.ID, disk: filepath.Base(r.Disk)}
	volume, err := m.converge(ctx, c, m.allMountPoints([]Spec{v}))
	m.logWarnings(v.Name, volume.last)
	return c.withName(err)
}
