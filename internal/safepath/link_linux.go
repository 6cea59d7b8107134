package safepath

import "golang.org/x/sys/unix"

// readLink takes the target and the owner from one descriptor, so that both are of the same link.
func readLink(dir int, name string) (target string, owner uint32, err error) {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", 0, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return "", 0, err
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", buffer)
	if err != nil {
		return "", 0, err
	}
	return string(buffer[:n]), stat.Uid, nil
}
