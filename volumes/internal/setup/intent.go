package setup

import (
	"crypto/rand"
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
)

const (
	// runDir is emptied by a reboot.
	runDir = "/run/nodeagent"
	// clockSlack allows for the difference between this machine's clock and the source's.
	clockSlack = time.Second
)

// Intents durably records the UUID of each mkfs that has begun.
type Intents interface {
	Intent(id string) string
	SetIntent(id, uuid string) error
}

// An intent says that a mkfs began on a device. It counts only while the device has stayed on this
// machine, since anyone may have written to it elsewhere.
type intent struct {
	// uuid is that of the filesystem, or "" if there is no intent.
	uuid string
	// replugged means that the kernel has seen the disk leave and return since.
	replugged bool
}

// holds reports whether there is an intent, and no sign that the device has been away.
func (i intent) holds(p Provenance) bool {
	began, known := uuidTime(i.uuid)
	return i.uuid != "" && !i.replugged && (!known || !p.Arrived.After(began.Add(clockSlack)))
}

func markerPath(id string) string { return filepath.Join(runDir, "mkfs-"+id) }

func readIntent(intents Intents, device Device) intent {
	uuid := intents.Intent(device.ID)
	if uuid == "" {
		return intent{}
	}
	marker, err := os.ReadFile(markerPath(device.ID))
	return intent{uuid: uuid, replugged: err == nil && string(marker) != blockdev.Generation(filepath.Base(device.Path))}
}

// recordIntent returns the UUID for a mkfs. A second try keeps it, so that the remains of either are known as ours.
func (j *Job) recordIntent(seen observation) (uuid string, err error) {
	uuid = seen.intent.uuid
	if !seen.intent.holds(seen.provenance) {
		began := time.Now()
		if seen.provenance.Arrived.After(began) { // this machine's clock is behind
			began = seen.provenance.Arrived
		}
		uuid = newUUID(began)
	}
	if err := j.intents.SetIntent(j.device.ID, uuid); err != nil {
		return "", err
	}
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return "", err
	}
	return uuid, os.WriteFile(markerPath(j.device.ID), []byte(blockdev.Generation(filepath.Base(j.device.Path))), 0o644)
}

// DropIntent ends a device's intent, if it has one.
func DropIntent(intents Intents, id string) error {
	if intents.Intent(id) == "" {
		return nil
	}
	if err := intents.SetIntent(id, ""); err != nil {
		return err
	}
	_ = os.Remove(markerPath(id)) // it means nothing without the intent
	return nil
}

// newUUID makes one of version 7 (RFC 9562), which holds its time. So an intent stays one string.
func newUUID(at time.Time) string {
	b := make([]byte, 16)
	binary.BigEndian.PutUint64(b, uint64(at.UnixMilli())<<16)
	rand.Read(b[6:])
	b[6], b[8] = b[6]&0x0f|0x70, b[8]&0x3f|0x80
	return probe.FormatUUID(b)
}

// uuidTime knows no time for the version 4 UUIDs that the first release made.
func uuidTime(uuid string) (at time.Time, known bool) {
	digits := strings.ReplaceAll(uuid, "-", "")
	if len(digits) != 32 || digits[12] != '7' {
		return at, false
	}
	milliseconds, err := strconv.ParseInt(digits[:12], 16, 64)
	return time.UnixMilli(milliseconds), err == nil
}
