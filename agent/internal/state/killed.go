package state

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// FreeIfKilled frees a lock whose holder has been killed but cannot end, as with a write to a frozen filesystem
// under way. That process keeps its files open, but will run no more code.
func (s Store) FreeIfKilled(name string) {
	lock, err := s.openLock(s.lockPath(name))
	if err != nil {
		return
	}
	defer lock.Close()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", holderOf(lock)))
	_, mask, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	if _, err := fmt.Sscanf(mask, "%x", &pending); err == nil && pending&(1<<(unix.SIGKILL-1)) != 0 {
		_ = os.Remove(lock.Name()) // if it stays, so does the wait for it
	}
}
