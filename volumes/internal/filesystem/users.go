package filesystem

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Users names the processes that hold one of the paths, or anything below one, as "pid (command)".
func Users(paths ...string) []string {
	var users []string
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid; processes may end as we look
	for _, process := range processes {
		links, _ := filepath.Glob(process + "/fd/*")
		mapped, _ := filepath.Glob(process + "/map_files/*")
		holds := slices.ContainsFunc(slices.Concat(links, mapped, []string{process + "/cwd", process + "/root"}), func(link string) bool {
			target, _ := os.Readlink(link)
			return slices.ContainsFunc(paths, func(path string) bool { return target == path || Below(target, path) })
		})
		if holds {
			command, _ := os.ReadFile(process + "/comm")
			users = append(users, fmt.Sprintf("%s (%s)", filepath.Base(process), strings.TrimSpace(string(command))))
		}
	}
	return users
}
