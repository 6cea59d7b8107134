package filesystem

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Users names the processes that hold one of the paths, or anything below one.
func Users(paths ...string) []string {
	return processes(func(process string) bool {
		links, _ := filepath.Glob(process + "/fd/*")
		mapped, _ := filepath.Glob(process + "/map_files/*")
		return slices.ContainsFunc(slices.Concat(links, mapped, []string{process + "/cwd", process + "/root"}), func(link string) bool {
			target, _ := os.Readlink(link)
			return slices.ContainsFunc(paths, func(path string) bool { return target == path || Below(target, path) })
		})
	})
}

// Mounters names the processes whose mount namespace has a device mounted.
func Mounters(device uint64) []string {
	return processes(func(process string) bool {
		table, _ := os.ReadFile(process + "/mountinfo")
		return strings.Contains(string(table), fmt.Sprintf(" %d:%d /", unix.Major(device), unix.Minor(device)))
	})
}

// processes names those that match, as "pid (command)". Any may end while it is looked at, so errors are no news.
func processes(match func(procDir string) bool) (names []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		if match(process) {
			command, _ := os.ReadFile(process + "/comm")
			names = append(names, fmt.Sprintf("%s (%s)", filepath.Base(process), strings.TrimSpace(string(command))))
		}
	}
	return names
}
