package state

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

type object map[string]json.RawMessage

// keepUnknownKeys returns after, with the keys of stored that this release does not know, at any depth.
// Those are the keys that did not survive being read into before. Another instance's are dropped.
func keepUnknownKeys(stored, before, after json.RawMessage) json.RawMessage {
	// Nearly always nothing was lost, and the search below is slow with many volumes.
	var compact bytes.Buffer
	if json.Compact(&compact, stored) == nil && bytes.Equal(compact.Bytes(), before) {
		return after
	}
	if lists, ok := decodeAll[[]json.RawMessage](stored, before, after); ok {
		return keepInList(lists[0], lists[1], lists[2], after)
	}
	objects, ok := decodeAll[object](stored, before, after)
	if !ok || !bytes.Equal(objects[1]["instance_id"], objects[2]["instance_id"]) {
		return after
	}
	known, merged, changed := slices.Collect(maps.Keys(objects[1])), objects[2], false
	for key, value := range objects[0] {
		now, stays := merged[key]
		switch {
		case stays:
			merged[key] = keepUnknownKeys(value, objects[1][key], now)
			changed = changed || !bytes.Equal(merged[key], now)
		// encoding/json reads keys in any case.
		case !slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, key) }):
			merged[key], changed = value, true
		}
	}
	return encodeIf(changed, merged, after)
}

// keepInList pairs the entries by name.
func keepInList(stored, before, after []json.RawMessage, unchanged json.RawMessage) json.RawMessage {
	name := func(entry json.RawMessage) string {
		var named struct{ Name string }
		_ = json.Unmarshal(entry, &named) // an entry that is no object has no keys to keep
		return named.Name
	}
	changed := false
	for i, entry := range after {
		if j := slices.IndexFunc(before, func(e json.RawMessage) bool { return name(e) == name(entry) }); j >= 0 && j < len(stored) {
			after[i] = keepUnknownKeys(stored[j], before[j], entry)
			changed = changed || !bytes.Equal(after[i], entry)
		}
	}
	return encodeIf(changed, after, unchanged)
}

func decodeAll[T any](texts ...json.RawMessage) ([]T, bool) {
	values := make([]T, len(texts))
	for i, text := range texts {
		if string(text) == "null" || json.Unmarshal(text, &values[i]) != nil {
			return nil, false
		}
	}
	return values, true
}

// encodeIf keeps the order of a struct's keys, which a map would lose, unless something was added.
func encodeIf[T any](changed bool, value T, unchanged json.RawMessage) json.RawMessage {
	if !changed {
		return unchanged
	}
	text, _ := json.Marshal(value) // it was JSON a moment ago
	return text
}
