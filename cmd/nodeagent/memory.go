package main

import (
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
)

// useLittleMemory is for watch, which lives beside a database.
func useLittleMemory() {
	// Each core would get caches of its own. There is so little garbage that collecting it early costs nothing.
	runtime.GOMAXPROCS(min(2, runtime.NumCPU()))
	debug.SetGCPercent(20)
	// Much of the binary was read once, to start the SDK. The kernel maps a page again when it is needed,
	// so only a mapping that is the same as its file may go.
	smaps, _ := os.ReadFile("/proc/self/smaps") // without it, the pages stay
	readOnly := regexp.MustCompile(`(?m)^(\w+)-(\w+) r-.p .* /.*\n(?:.*\n)*?Anonymous: +(\d+)`)
	for _, mapping := range readOnly.FindAllStringSubmatch(string(smaps), -1) {
		start, _ := strconv.ParseUint(mapping[1], 16, 64)
		end, _ := strconv.ParseUint(mapping[2], 16, 64)
		if mapping[3] == "0" {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, uintptr(start), uintptr(end-start), syscall.MADV_DONTNEED)
		}
	}
}
