package backup

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFilesystem(root *os.File) error { return unix.Syncfs(int(root.Fd())) }
