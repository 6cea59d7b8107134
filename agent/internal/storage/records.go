package storage

import (
	"net/url"
	"slices"
	"time"

	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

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

// A disk is a volume or the instance store, and what it was when it last passed its checks.
type disk struct {
	volumes.Spec
	// found is zero if it never has, on this instance.
	found volumes.Ready
}

// disks lists the volumes in the config's order, then the instance store if it is needed or there.
func disks(n node.Node) (all []disk) {
	stored := n.Records.Read()
	saved := stored.Saved
	for _, v := range n.Config.Volumes {
		d := disk{Spec: v}
		if i := slices.IndexFunc(saved.Volumes, func(s state.Volume) bool { return s.Selector == selector(v) && s.Disk != "" }); i >= 0 {
			d.LastID, d.found = saved.Volumes[i].ID, volumes.Ready{ID: saved.Volumes[i].ID, Disk: saved.Volumes[i].Disk}
		}
		all = append(all, d)
	}
	if store := n.Config.InstanceStore; store != nil {
		if entry := stored.Facts.InstanceStore; entry != nil {
			all = append(all, disk{store.Spec, volumes.Ready{ID: entry.ID, Disk: entry.Disk}})
		} else if store.Required {
			all = append(all, disk{Spec: store.Spec})
		}
	}
	return all
}

// Specs returns copies of the config's volumes, each with the id that it last had here.
func Specs(n node.Node) (specs []volumes.Spec) {
	for _, d := range disks(n)[:len(n.Config.Volumes)] {
		specs = append(specs, d.Spec)
	}
	return specs
}

func specsWithStore(n node.Node) []volumes.Spec {
	if n.Config.InstanceStore == nil {
		return Specs(n)
	}
	return append(Specs(n), n.Config.InstanceStore.Spec)
}

// SaveDisks lists every configured disk in the state, so that status can miss those that never came.
func SaveDisks(n node.Node) {
	saveVolumes(n, nil)
	n.Records.SaveFacts(func(f *state.Facts) {
		store := n.Config.InstanceStore
		if store == nil || f.InstanceStore != nil && f.InstanceStore.Mount != store.Mount {
			f.InstanceStore = nil
		}
		if store != nil && store.Required && f.InstanceStore == nil {
			f.InstanceStore = &state.Volume{Name: store.Name, Mount: store.Mount}
		}
	})
}

func saveVolumes(n node.Node, found map[string]volumes.Ready) {
	n.Records.Save(func(st *state.State) {
		earlier := st.Volumes
		st.Volumes = nil
		for _, v := range n.Config.Volumes {
			entry := state.Volume{Name: v.Name, Selector: selector(v), Mount: v.Mount, ID: v.ID}
			if now, ok := found[v.Name]; ok {
				entry.ID, entry.Disk = now.ID, now.Disk
			} else if i := slices.IndexFunc(earlier, func(e state.Volume) bool { return e.Selector == entry.Selector }); i >= 0 {
				entry.ID, entry.Disk = earlier[i].ID, earlier[i].Disk
			} else if i := slices.IndexFunc(earlier, func(e state.Volume) bool { return e.Name == v.Name && e.Mount == v.Mount && e.Disk != "" }); i >= 0 {
				// A wrong --node-id or selector must not make the volume in use look missing.
				entry = earlier[i]
			}
			st.Volumes = append(st.Volumes, entry)
		}
	})
}

// intents keeps the volumes package's record of each mkfs and detach in the state file.
type intents struct{ records state.Records }

func (i intents) Intent(volumeID string) string { return i.records.State().Intents[volumeID] }

func (i intents) SetIntent(volumeID, uuid string) error {
	return i.records.Commit(func(st *state.State) {
		if st.Intents == nil {
			st.Intents = map[string]string{}
		}
		st.Intents[volumeID] = uuid
		if uuid == "" {
			delete(st.Intents, volumeID)
		}
	})
}

func (i intents) Departure(volumeID string) time.Time { return i.records.State().Departures[volumeID] }

// SetDeparture only warns of a failure: a full root disk must not keep a volume from its next node.
func (i intents) SetDeparture(volumeID string, at time.Time) { i.SetDepartures([]string{volumeID}, at) }

// SetDepartures takes one synced write for all, which a handover waits for.
func (i intents) SetDepartures(volumeIDs []string, at time.Time) {
	i.records.Save(func(st *state.State) {
		if st.Departures == nil {
			st.Departures = map[string]time.Time{}
		}
		for _, id := range volumeIDs {
			st.Departures[id] = at
			if at.IsZero() {
				delete(st.Departures, id)
			}
		}
	})
}
