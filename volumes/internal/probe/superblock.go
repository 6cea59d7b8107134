package probe

import (
	"encoding/binary"
	"fmt"
	"os"
)

// Superblock is an ext or XFS superblock, primary or backup.
type Superblock struct {
	UUID         string
	XFS, Primary bool
	// InProgress is the mark that mkfs.xfs clears with its last write.
	InProgress bool
	// Size is that of an ext filesystem, in bytes.
	Size int64
	// HasErrors is the mark that the kernel leaves on a damaged ext filesystem.
	HasErrors bool
}

const (
	superblockSize = 1024
	extStart       = 1024 // the offset of ext's primary superblock
)

// parseSuperblock checks fields beyond the magic number, since 2 bytes of magic turn up in noise.
func parseSuperblock(b []byte, offset int64) (Superblock, bool) {
	if string(b[:4]) == "XFSB" {
		if blockSize := binary.BigEndian.Uint32(b[4:]); blockSize == 1<<b[120] && blockSize >= 512 {
			return Superblock{UUID: FormatUUID(b[32:48]), XFS: true, Primary: offset == 0, InProgress: b[126] != 0}, true
		}
	}
	le := binary.LittleEndian
	logBlockSize, revision := le.Uint32(b[24:]), le.Uint32(b[76:])
	if le.Uint16(b[56:]) != 0xEF53 || logBlockSize > 6 || revision > 1 {
		return Superblock{}, false
	}
	blocks := int64(le.Uint32(b[4:]))
	if is64Bit := le.Uint32(b[96:])&0x80 != 0; is64Bit {
		blocks |= int64(le.Uint32(b[336:])) << 32
	}
	return Superblock{UUID: FormatUUID(b[104:120]), Primary: offset == extStart, Size: blocks << (10 + logBlockSize), HasErrors: le.Uint16(b[58:])&2 != 0}, true
}

// isUsedJournal knows the first block of an ext journal that has moved on from the first transaction, where mkfs leaves it.
func isUsedJournal(b []byte) bool {
	const header = "\xc0\x3b\x39\x98\x00\x00\x00\x04" // the magic number, and the type of a version 2 superblock
	return len(b) >= 28 && string(b[:8]) == header && binary.BigEndian.Uint32(b[24:]) > 1
}

// FormatUUID spells 16 bytes as blkid does.
func FormatUUID(b []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// ExtSuperblock reads the primary superblock of the ext filesystem on a device.
func ExtSuperblock(path string) (Superblock, error) {
	device, err := os.Open(path)
	if err != nil {
		return Superblock{}, err
	}
	defer device.Close()
	b := make([]byte, superblockSize)
	if _, err := device.ReadAt(b, extStart); err != nil {
		return Superblock{}, err
	}
	superblock, ok := parseSuperblock(b, extStart)
	if !ok {
		return Superblock{}, fmt.Errorf("%s has no ext superblock at byte %d", path, extStart)
	}
	return superblock, nil
}
