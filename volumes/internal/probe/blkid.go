// Package probe reads a disk, and never writes one: what blkid finds on it, and what a sample of it holds.
package probe

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"nodeagent/volumes/tool"
)

// Signature is what blkid recognises. The zero value means nothing, which is not to say blank.
type Signature struct {
	Type, Usage, UUID string
	Table             string
	Conflicting       bool
}

// IsFilesystem tells a filesystem from LUKS, LVM, RAID, swap and the like.
func (s Signature) IsFilesystem() bool { return s.Usage == "filesystem" }

// IsNothing reports whether there is no signature, but for an Atari table, which noise can pass for.
func (s Signature) IsNothing() bool {
	return s.Type == "" && !s.Conflicting && (s.Table == "" || s.Table == "atari")
}

const (
	blkidFoundNothing = 2 // or could not read
	blkidAmbivalent   = 8
)

// Identify asks blkid about a device, bypassing its cache.
func Identify(ctx context.Context, path string) (Signature, error) {
	output, err := tool.Run(ctx, "blkid", "-p", "-o", "export", path)
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		switch {
		case failure.Status == blkidAmbivalent:
			return Signature{Conflicting: true}, nil
		case failure.Status == blkidFoundNothing && failure.Output == "":
			return Signature{}, nil
		}
		return Signature{}, err
	}
	found := map[string]string{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[key] = value
	}
	signature := Signature{Type: found["TYPE"], Usage: found["USAGE"], UUID: found["UUID"], Table: found["PTTYPE"]}
	if signature == (Signature{}) && found["PART_ENTRY_NUMBER"] == "" {
		return Signature{}, fmt.Errorf("blkid -p %s succeeded without saying what it found", path)
	}
	return signature, nil
}
