//go:build !linux

package backup

import (
	"errors"
	"os"
)

func syncFilesystem(*os.File) error { return errors.ErrUnsupported }
