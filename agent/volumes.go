package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

func (a *Agent) volumeManager() *volumes.Manager {
	return &volumes.Manager{
		EC2: a.aws.EC2, InstanceID: a.instance.ID, Zone: a.instance.Zone, NodeID: a.nodeID,
		Intents: intents{a}, MayAttach: a.checkStaying, Wait: a.wait,
	}
}

// withVolumes runs work under the volume lock, within the timeout.
func (a *Agent) withVolumes(ctx context.Context, work func(context.Context, *volumes.Manager) error) error {
	if err := checkMountNamespace(); err != nil {
		return err
	}
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	unlock, err := store.Lock(ctx, "volumes", a.wait)
	if err != nil {
		return err
	}
	defer unlock()
	// The agent that held the lock may have found the volumes meanwhile.
	a.recall()
	a.recallVolumes()
	return work(ctx, a.volumeManager())
}

// StartedBySystemd reports whether this process belongs to a unit. systemd before 232 sets no
// INVOCATION_ID, but is the parent.
func StartedBySystemd() bool { return os.Getenv("INVOCATION_ID") != "" || os.Getppid() == 1 }

func checkMountNamespace() error {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if inits, err := os.Readlink("/proc/1/ns/mnt"); err == nil && ours != inits && StartedBySystemd() {
		return errors.New("systemd started nodeagent in a private mount namespace, where no service would see its mounts; " +
			"take PrivateTmp, PrivateMounts, ProtectSystem, ProtectHome and the like out of the unit")
	}
	return nil
}

// unitGrace lets `run` outlast the `attach` that the units start beside it, with the same timeout.
// Otherwise it would give up on that one's lock, neither naming the volume nor abandoning the launch.
const unitGrace = 5 * time.Second

func (b *boot) attachAll(ctx context.Context) error {
	if StartedBySystemd() {
		b.deadline = b.deadline.Add(unitGrace)
	}
	return b.attach(ctx, nil)
}

func (a *Agent) attach(ctx context.Context, only []string) error {
	if len(a.config.Volumes) == 0 && len(only) == 0 {
		return nil
	}
	a.journal.enter("volumes")
	return a.withVolumes(ctx, func(ctx context.Context, manager *volumes.Manager) error {
		specs, err := a.pick(only)
		if err != nil {
			return err
		}
		ready, err := manager.Attach(ctx, specs)
		maps.Copy(a.ready, ready)
		a.remember(a.noteVolumes)
		return err
	})
}

// Detach unmounts and detaches the configured volumes.
func (a *Agent) Detach(ctx context.Context) error {
	return a.recorded("detach", func() error { return inOrder(ctx, a.findInstance, a.findNode, a.detach) })
}

func (a *Agent) detach(ctx context.Context) error {
	a.journal.enter("detach")
	return a.withVolumes(ctx, func(ctx context.Context, manager *volumes.Manager) error {
		return manager.Detach(ctx, a.config.Volumes)
	})
}

// pick returns the named volumes with those that they are mounted below, or else all.
func (a *Agent) pick(only []string) ([]volumes.Spec, error) {
	if len(only) == 0 {
		return a.config.Volumes, nil
	}
	var names []string
	for _, v := range a.config.Volumes {
		names = append(names, v.Name)
	}
	picked, parents := slices.Clone(only), volumes.Parents(a.config.Volumes)
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("%w: --only %s: there is no such volume; the names are %q", config.ErrInvalid, name, names)
		}
		picked = append(picked, parents[name]...)
	}
	return slices.DeleteFunc(slices.Clone(a.config.Volumes), func(v volumes.Spec) bool { return !slices.Contains(picked, v.Name) }), nil
}

// selector is stored in the state file, so its spelling is part of that format.
func selector(v volumes.Spec) string {
	switch {
	case v.ID != "":
		return v.ID
	case len(v.Tags) > 0:
		tags := url.Values{}
		for key, value := range v.Tags {
			tags.Set(key, value)
		}
		return "tags " + tags.Encode()
	}
	return "device " + v.Device
}

func (a *Agent) recallVolumes() {
	a.ready = map[string]volumes.Ready{}
	for i, v := range a.config.Volumes {
		a.config.Volumes[i].LastID = ""
		for _, saved := range a.saved.Volumes {
			if saved.Selector == selector(v) && saved.Disk != "" {
				a.config.Volumes[i].LastID, a.ready[v.Name] = saved.ID, volumes.Ready{ID: saved.ID, Disk: saved.Disk}
			}
		}
	}
}

// noteVolumes lists every configured volume, so that status can miss those that never came.
func (a *Agent) noteVolumes(st *state.State) {
	earlier := st.Volumes
	st.Volumes = nil
	for _, v := range a.config.Volumes {
		entry := state.Volume{Name: v.Name, Selector: selector(v), Mount: v.Mount, ID: v.ID}
		if ready, ok := a.ready[v.Name]; ok {
			entry.ID, entry.Disk = ready.ID, ready.Disk
		} else if i := slices.IndexFunc(earlier, func(e state.Volume) bool { return e.Selector == entry.Selector }); i >= 0 {
			entry.ID, entry.Disk = earlier[i].ID, earlier[i].Disk
		}
		st.Volumes = append(st.Volumes, entry)
	}
}

func (a *Agent) rememberNode(tagKeys []string) {
	a.remember(func(st *state.State) {
		st.NodeID, st.Tags = a.nodeID, map[string]string{}
		for _, key := range tagKeys {
			if value, ok := a.tags.Values[key]; ok {
				st.Tags[key] = value
			}
		}
		st.Group = cmp.Or(a.group, st.Group)
		a.noteVolumes(st)
	})
}

// inspect returns where each configured volume is now.
func (a *Agent) inspect() ([]volumes.Usage, error) {
	var places []volumes.Place
	var files []string
	for _, v := range a.config.Volumes {
		places = append(places, volumes.Place{Ready: a.ready[v.Name], Mount: v.Mount})
	}
	for _, f := range a.config.Files {
		files = append(files, f.Path)
	}
	return volumes.Inspect(places, files)
}

// checkMounts catches a hook, or a failing disk, that took a volume away while the node looked healthy.
func (a *Agent) checkMounts(context.Context) error {
	usages, err := a.inspect()
	for i, usage := range usages {
		if v := a.config.Volumes[i]; usage.Disk == "" || v.Mount != "" && !usage.Mounted {
			return fmt.Errorf("volume %s (%s) is no longer on %s, so the node is not healthy; look at the hooks and at `dmesg`, then run again",
				v.Name, a.ready[v.Name].ID, cmp.Or(v.Mount, v.Device))
		}
	}
	return err
}

// intents keeps the volumes package's record of each mkfs and detach in the state file.
type intents struct{ *Agent }

func (i intents) Intent(volumeID string) string {
	saved, _ := store.Read() // with no intent, nothing is formatted twice
	return saved.For(i.instance.ID).Intents[volumeID]
}

func (i intents) SetIntent(volumeID, uuid string) error {
	return i.save(func(st *state.State) {
		if st.Intents == nil {
			st.Intents = map[string]string{}
		}
		if st.Intents[volumeID] = uuid; uuid == "" {
			delete(st.Intents, volumeID)
		}
	})
}

func (i intents) Departure(volumeID string) time.Time {
	saved, _ := store.Read()
	return saved.For(i.instance.ID).Departures[volumeID]
}

// SetDeparture only warns of a failure: a full root disk must not keep a volume from its next node.
func (i intents) SetDeparture(volumeID string, at time.Time) {
	i.remember(func(st *state.State) {
		if st.Departures == nil {
			st.Departures = map[string]time.Time{}
		}
		if st.Departures[volumeID] = at; at.IsZero() {
			delete(st.Departures, volumeID)
		}
	})
}
