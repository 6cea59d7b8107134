package hooks

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// termGrace is the time from SIGTERM to SIGKILL.
	termGrace = 4 * time.Second
	// killGrace bounds the wait for a process that is stuck in the kernel.
	killGrace = time.Second
)

// A session is a hook's bash and all that it started. It is wider than the process group, which
// `timeout` and `set -m` leave.
type session struct {
	Leader int `json:"leader"`
	// Started tells the leader from a later process with the same pid.
	Started string `json:"started"`
	// Spared were left by a function that succeeded. It will not run again, so they must stay.
	Spared []int `json:"spared"`
}

type process struct {
	parent, session int
	started         string
}

// readProcess reports false for a process that has ended, reaped or not.
func readProcess(pid int) (process, bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The fields of proc_pid_stat(5) from the third on; the second may hold spaces.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 20 || fields[0] == "Z" {
		return process{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	session, _ := strconv.Atoi(fields[3])
	return process{parent, session, fields[19]}, true
}

func newSession(leader int) session {
	p, _ := readProcess(leader)
	return session{Leader: leader, Started: p.started}
}

// members lists the live processes, but for the spared and their descendants.
func (s *session) members() []int {
	if leader, alive := readProcess(s.Leader); alive && leader.started != s.Started {
		return nil
	}
	parents := map[int]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, alive := readProcess(pid); alive && p.session == s.Leader {
				parents[pid] = p.parent
			}
		}
	}
	var members []int
	for pid := range parents {
		ancestor := pid
		for ancestor != 0 && !slices.Contains(s.Spared, ancestor) {
			ancestor = parents[ancestor]
		}
		if ancestor == 0 {
			members = append(members, pid)
		}
	}
	slices.Sort(members) // the leader first, before it can start anything more
	return members
}

func (s *session) spareAll() {
	s.Spared = append(s.Spared, slices.DeleteFunc(s.members(), func(pid int) bool { return pid == s.Leader })...)
}

func (s *session) end() {
	// SIGTERM goes out once, so that what a trap starts for cleaning up may finish.
	s.signal(syscall.SIGTERM)
	for start := time.Now(); len(s.members()) > 0 && time.Since(start) < termGrace+killGrace; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) >= termGrace {
			s.signal(syscall.SIGKILL)
		}
	}
}

func (s *session) signal(signal syscall.Signal) {
	for _, pid := range s.members() {
		_ = syscall.Kill(pid, signal) // it may have just ended
	}
}

func (r Runner) recordPath() string {
	return filepath.Join(r.RunDir, cmp.Or(r.command, "hook")+".json")
}

func (s *Shell) record() error {
	data, err := json.Marshal(s.session)
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.runner.recordPath(), data, 0o600, renameio.WithTempDir(s.runner.RunDir))
}

func (r Runner) recorded() (s session, err error) {
	data, err := os.ReadFile(r.recordPath())
	if err != nil {
		return s, err
	}
	err = json.Unmarshal(data, &s)
	return s, err
}

// forget leaves the record alone if a drain has replaced it.
func (r Runner) forget(s session) {
	if now, err := r.recorded(); err == nil && now.Leader == s.Leader {
		_ = os.Remove(r.recordPath()) // a record left behind names only processes that have ended
	}
}

// EndRunning ends the hook of another agent, living or killed.
func (r Runner) EndRunning() error {
	s, err := r.recorded()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if s.Leader > 1 && len(s.members()) > 0 {
		r.Log.Warnf("ending a hook that is still running, in session %d", s.Leader)
		s.end()
	}
	r.forget(s)
	return nil
}
