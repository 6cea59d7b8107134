package volumes

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"nodeagent/volumes/internal/fstab"
)

// Attach brings the volumes into use side by side, parents before children. It returns those that
// passed every check, by name, even if others failed.
func (m *Manager) Attach(ctx context.Context, specs []Spec) (map[string]Ready, error) {
	// A failure ends the waiting, but never a tool that is at work on another volume.
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	var (
		jobs     sync.WaitGroup
		mu       sync.Mutex
		passed   []*job
		failures []error
		mounted  = map[string]chan struct{}{}
		parents  = Parents(specs)
	)
	for _, v := range specs {
		mounted[v.Name] = make(chan struct{})
	}
	err := m.acquire(waiting, m.arrivals(ctx, specs), func(c claim) {
		jobs.Go(func() {
			for _, parent := range parents[c.Name] {
				select {
				case <-mounted[parent]:
				case <-waiting.Done():
					return
				}
			}
			j := m.newJob(c)
			err := j.converge(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, err)
				stopWaiting()
				return
			}
			passed = append(passed, j)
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
	ready, err := m.finish(ctx, passed)
	if err = errors.Join(append(failures, err)...); err == nil && len(ready) < len(specs) {
		err = context.Cause(ctx)
	}
	return ready, err
}

// finish writes the fstab lines of the volumes that passed.
func (m *Manager) finish(ctx context.Context, passed []*job) (map[string]Ready, error) {
	slices.SortFunc(passed, func(a, b *job) int { return cmp.Compare(a.seen.point, b.seen.point) })
	ready := map[string]Ready{}
	var entries []fstab.Entry
	for _, j := range passed {
		ready[j.Name] = Ready{ID: j.id, Disk: j.seen.disk.Path, OwnerPending: j.seen.ownerErr != nil}
		if !m.Intents.Departure(j.id).IsZero() {
			m.Intents.SetDeparture(j.id, time.Time{})
		}
		if j.Mount == "" || !j.Fstab {
			continue
		}
		// On Xen, a clone with the same UUID may have arrived since this volume was looked at.
		if j.decided.device.ByID == "" && len(passed) > 1 && j.decided.fstab.Type != "" {
			if err := j.converge(ctx); err != nil {
				return ready, err
			}
		}
		if j.decided.has(actionFstab) {
			j.log.Infof("%s %s", actionFstab, j.decided.steps[len(j.decided.steps)-1].Detail)
			entries = append(entries, j.decided.fstab)
		}
	}
	if len(entries) == 0 {
		return ready, nil
	}
	return ready, m.editFstab(ctx, entries...)
}

// Own applies an owner that did not exist when the volume was attached.
func (m *Manager) Own(ctx context.Context, v Spec, r Ready) error {
	return m.newJob(claim{Spec: v, id: r.ID, disk: filepath.Base(r.Disk)}).converge(ctx)
}
