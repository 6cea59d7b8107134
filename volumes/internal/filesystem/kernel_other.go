//go:build !linux

package filesystem

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Seal needs Linux.
func Seal(*os.File) error { return errors.ErrUnsupported }

func blockUnit(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

const noFollowUnmount = 0
