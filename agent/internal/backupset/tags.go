// Package backupset is what a backup is in EC2: the snapshots of one call, and the tags that describe them.
// It builds on any system, since a restore runs on a workstation.
package backupset

import (
	"bytes"
	"compress/zlib"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The tags of a set. They are stored data, and IAM policies name them: never change one.
const (
	tagPrefix  = "nodeagent:backup:"
	TagSet     = tagPrefix + "set"
	TagGroup   = tagPrefix + "group"
	TagCluster = tagPrefix + "cluster"
	TagKind    = tagPrefix + "kind"
	// tagUnhealthy is not a kind, since a released role may delete only the kind Scheduled.
	tagUnhealthy = tagPrefix + "unhealthy"
	// These three are on a copy, since EC2 gives it neither the original's volume nor its time.
	TagSourceVolume = tagPrefix + "volume"
	TagSourceRegion = tagPrefix + "region"
	tagSourceTime   = tagPrefix + "time"
	// tagMembers, followed by 0, 1 and so on, holds the pieces of "1:" + base64(zlib(JSON of the Manifest)).
	// Plain text would not fit 24 volumes beside their own tags.
	tagMembers = tagPrefix + "members:"
	format     = "1:"
)

// The values of TagKind.
const (
	Scheduled = "scheduled"
	Manual    = "manual"
	// Copy is a scheduled set in another region.
	Copy = "copy"
)

// EC2's limits.
const (
	MaxTags     = 50
	maxTagValue = 256
)

// Label is what a set's tags say.
type Label struct {
	ID, Group, Cluster, Kind string
	// Unhealthy says that the node was not healthy when the set was made.
	Unhealthy bool
	Manifest
}

// Manifest is what a restore needs to know without the config or the volumes.
type Manifest struct {
	Zone string `json:"zone"`
	// NodeID is empty in a set of an earlier release, as is each member's Device.
	NodeID  string   `json:"node_id,omitempty"`
	Members []Member `json:"members"`
}

// Member is one volume of a set.
type Member struct {
	Name   string `json:"name"`
	Volume string `json:"volume"`
	Device string `json:"device,omitempty"`
	// Selector is empty for a volume that the config names by id or by device.
	Selector   map[string]string `json:"selector,omitempty"`
	Type       string            `json:"type"`
	IOPS       int32             `json:"iops,omitempty"`
	Throughput int32             `json:"throughput,omitempty"`
}

// NewID returns an id for one call. A second call needs another, or two instants would look like one set.
func NewID(now time.Time) string {
	return "set-" + now.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:6])
}

// IsSetTag reports whether a key belongs to a set, rather than to the volume that it was copied from.
func IsSetTag(key string) bool { return strings.HasPrefix(key, tagPrefix) }

func (l Label) Tags() (map[string]string, error) {
	var packed bytes.Buffer
	writer := zlib.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(writer).Encode(l.Manifest), writer.Close()); err != nil {
		return nil, err
	}
	tags := map[string]string{TagSet: l.ID, TagGroup: l.Group, TagKind: l.Kind}
	if l.Cluster != "" {
		tags[TagCluster] = l.Cluster
	}
	if l.Unhealthy {
		tags[tagUnhealthy] = "true"
	}
	text := base64.StdEncoding.AppendEncode([]byte(format), packed.Bytes())
	for i, piece := range slices.Collect(slices.Chunk(text, maxTagValue)) {
		tags[tagMembers+strconv.Itoa(i)] = string(piece)
	}
	if len(tags) > MaxTags {
		return nil, fmt.Errorf("the names and tags of %d volumes need %d snapshot tags, and EC2 allows %d", len(l.Members), len(tags), MaxTags)
	}
	return tags, nil
}

// CopyTags returns the tags for a copy of one member. The volume's own tags go along if they fit.
func (s Set) CopyTags(volume, sourceRegion string) map[string]string {
	tags := maps.Clone(s.Snapshots[volume].Tags)
	maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
	tags[TagKind], tags[TagSourceVolume], tags[TagSourceRegion], tags[tagSourceTime] = Copy, volume, sourceRegion, s.Time.UTC().Format(time.RFC3339Nano)
	if len(tags) > MaxTags {
		// A role may know its copies by the selector.
		selector := s.Members[slices.IndexFunc(s.Members, func(m Member) bool { return m.Volume == volume })].Selector
		maps.DeleteFunc(tags, func(key, _ string) bool { return !IsSetTag(key) && selector[key] == "" })
	}
	return tags
}

// A labelReader unpacks each manifest once: most of a group's snapshots have the same one.
type labelReader map[string]Manifest

// read returns what it could read along with any error.
func (unpacked labelReader) read(tags map[string]string) (Label, error) {
	label := Label{ID: tags[TagSet], Group: tags[TagGroup], Cluster: tags[TagCluster], Kind: tags[TagKind], Unhealthy: tags[tagUnhealthy] != ""}
	var text strings.Builder
	for i := 0; tags[tagMembers+strconv.Itoa(i)] != ""; i++ {
		text.WriteString(tags[tagMembers+strconv.Itoa(i)])
	}
	encoded, known := strings.CutPrefix(text.String(), format)
	if !known {
		return label, errors.New("its tags were changed, or a newer nodeagent wrote them")
	}
	if _, found := unpacked[encoded]; !found {
		manifest, err := unpack(encoded)
		if err != nil {
			return label, fmt.Errorf("its tags were changed: %w", err)
		}
		unpacked[encoded] = manifest
	}
	label.Manifest = unpacked[encoded]
	return label, nil
}

func unpack(encoded string) (manifest Manifest, err error) {
	reader, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	if err != nil {
		return manifest, err
	}
	text, err := io.ReadAll(reader) // only a read to the end verifies the checksum
	if err != nil {
		return manifest, err
	}
	if err := json.Unmarshal(text, &manifest); err != nil {
		return manifest, err
	}
	if len(manifest.Members) == 0 {
		return manifest, errors.New("they list no volume")
	}
	return manifest, nil
}
