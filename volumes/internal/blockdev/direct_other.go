//go:build !linux

package blockdev

import "errors"

// Ping needs Linux.
func Ping(string) error { return errors.ErrUnsupported }
