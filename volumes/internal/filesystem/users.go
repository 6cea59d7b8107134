package filesystem

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Held maps each process's directory in /proc to the paths that it holds.
type Held map[string][]string

// OpenFiles reads /proc once. Any process may end while it is looked at, so errors are no news.
func OpenFiles() Held {
	held := Held{}
	self, _ := os.Readlink("/proc/self")
	for _, process := range processes() {
		links, _ := filepath.Glob(process + "/fd/*")
		if filepath.Base(process) == self {
			links = nil // this may be `watch`, whose volume check opens each disk for a moment
		}
		mapped, _ := filepath.Glob(process + "/map_files/*")
		for _, link := range slices.Concat(links, mapped, []string{process + "/cwd", process + "/root"}) {
			target, _ := os.Readlink(link)
			held[process] = append(held[process], target)
		}
	}
	return held
}

// Users names the processes that hold one of the paths, or anything below one.
func (h Held) Users(paths ...string) (names []string) {
	for process, targets := range h {
		if slices.ContainsFunc(targets, func(target string) bool {
			return slices.ContainsFunc(paths, func(path string) bool { return target == path || Below(target, path) })
		}) {
			names = append(names, processName(process))
		}
	}
	slices.Sort(names)
	return names
}

// Mounters names the processes whose mount namespace has a device mounted.
func Mounters(device uint64) (names []string) {
	for _, process := range processes() {
		table, _ := os.ReadFile(process + "/mountinfo")
		if strings.Contains(string(table), fmt.Sprintf(" %d:%d /", unix.Major(device), unix.Minor(device))) {
			names = append(names, processName(process))
		}
	}
	return names
}

func processes() []string {
	all, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	return all
}

// processName is "pid (command)".
func processName(process string) string {
	command, _ := os.ReadFile(process + "/comm")
	return fmt.Sprintf("%s (%s)", filepath.Base(process), strings.TrimSpace(string(command)))
}
