package blockdev

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Ping reads one block past the cache, so it fails or blocks when the disk does. It proves nothing,
// and returns nil, if the node does not open, as for an ordinary user.
func Ping(path string) error {
	node, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil
	}
	defer node.Close()
	// A direct read needs aligned memory, which a mapping is.
	block, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(block) }()
	if _, err := node.ReadAt(block, 0); err != nil {
		return fmt.Errorf("a read from its disk failed: %w", err)
	}
	return nil
}
