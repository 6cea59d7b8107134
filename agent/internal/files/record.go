package files

import (
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
)

// A record is files.json. Anyone may read it, so it holds neither a file's content nor a hash of that.
type record struct {
	InstanceID string           `json:"instance_id"`
	Files      map[string]entry `json:"files,omitempty"`
}

type entry struct {
	// OwnAttributes means that configure has set the file's owner or mode, which then outrank the config's.
	OwnAttributes bool `json:"own_attributes,omitempty"`
	// Stale is why the file may differ from its source.
	Stale string `json:"stale,omitempty"`
	// Changed is set from just before a write until on_change has succeeded.
	Changed       time.Time `json:"changed,omitzero"`
	OnChangeError string    `json:"on_change_error,omitempty"`
}

func recordFile(store state.Store) state.File[record] { return state.Durable[record](store, "files") }

// readRecord takes a record that came with the image for none.
func readRecord(store state.Store, instanceID string) (map[string]entry, error) {
	r, err := recordFile(store).Read()
	if r.InstanceID != instanceID {
		return nil, err
	}
	return r.Files, err
}

// entries is for a caller that has a safe course without them.
func entries(n node.Node) map[string]entry {
	all, _ := readRecord(n.Records.Store, n.InstanceID)
	return all
}

// updateRecord only warns: a full root disk must not keep a new secret from a volume.
func updateRecord(n node.Node, files []config.File, change func(config.File, *entry)) {
	err := recordFile(n.Records.Store).Update(func(r *record) {
		if r.InstanceID != n.InstanceID || r.Files == nil {
			*r = record{n.InstanceID, map[string]entry{}}
		}
		for _, f := range files {
			e := r.Files[f.Path]
			change(f, &e)
			r.Files[f.Path] = e
		}
		maps.DeleteFunc(r.Files, func(_ string, e entry) bool { return e == entry{} })
	})
	if err != nil {
		n.Log.Warnf("a reboot would lose track of the files: %v", err)
	}
}

// recordOutcome shows in status why files may be stale, or with nil clears that. It reports whether the reason has changed.
func recordOutcome(n node.Node, files []config.File, failure error) (changed bool) {
	reason := problem.Text(failure)
	updateRecord(n, files, func(_ config.File, e *entry) { changed, e.Stale = changed || e.Stale != reason, reason })
	return changed
}

// forgetRemoved drops what is recorded of files and commands that the config no longer has.
func forgetRemoved(n node.Node) {
	for path := range entries(n) {
		updateRecord(n, []config.File{{Path: path}}, func(_ config.File, e *entry) {
			if i := slices.IndexFunc(n.Config.Files, func(f config.File) bool { return f.Path == path }); i < 0 {
				*e = entry{}
			} else if n.Config.Files[i].OnChange == "" {
				e.Changed, e.OnChangeError = time.Time{}, ""
			}
		})
	}
}

// Fault is a file whose present value the service may not have.
type Fault struct {
	Path string `json:"path"`
	// Stale is why the file may differ from its source.
	Stale string `json:"stale,omitempty"`
	// Owed means that the file has changed and on_change has not succeeded since. Error is why it last failed.
	Owed  bool   `json:"on_change_owed"`
	Error string `json:"on_change_error,omitempty"`
}

func (f Fault) String() string {
	var parts []string
	if f.Stale != "" {
		parts = append(parts, f.Path+" may be out of date: "+f.Stale)
	}
	if f.Error != "" {
		parts = append(parts, f.Path+" has changed, and its on_change fails: "+f.Error)
	} else if f.Owed {
		parts = append(parts, f.Path+" has changed, and waits for `watch` to run its on_change")
	}
	return strings.Join(parts, "\n")
}

// Faults needs no network, no privilege and no lock.
func Faults(store state.Store, instanceID string) (faults []Fault) {
	all, err := readRecord(store, instanceID)
	if err != nil {
		return []Fault{{Path: store.Dir + "/files.json", Stale: err.Error()}}
	}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if e := all[path]; e.Stale != "" || !e.Changed.IsZero() {
			faults = append(faults, Fault{path, e.Stale, !e.Changed.IsZero(), e.OnChangeError})
		}
	}
	return faults
}
