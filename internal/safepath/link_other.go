//go:build !linux

package safepath

import "errors"

// readLink follows no link where it cannot be done safely. Only a node writes files, and nodes run Linux.
func readLink(int, string) (string, uint32, error) { return "", 0, errors.ErrUnsupported }
