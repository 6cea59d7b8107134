package hooks

import (
	"context"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"nodeagent/volumes/poll"
)

const (
	// termGrace is the time from SIGTERM to SIGKILL.
	termGrace = 4 * time.Second
	// quietTermGrace is shorter, since a check has nothing to save, and may be keeping a volume busy during a drain.
	quietTermGrace = 500 * time.Millisecond
	// killGrace bounds the wait for a process that is stuck in the kernel.
	killGrace = time.Second
)

// A session is one bash and all that it started: whatever has its mark or its session id, and their
// descendants. After an upgrade, the `watch` of an earlier release reads the first three fields.
type session struct {
	Leader int `json:"leader"`
	// Started tells the leader from a later process with the same pid.
	Started uint64 `json:"started,string"`
	// Spared and SparedMarks were left by a function that succeeded. It will not run again, so they must stay.
	Spared      []int  `json:"spared"`
	SparedMarks []mark `json:"spared_marks"`
	Mark        mark   `json:"mark"`
	Quiet       bool   `json:"quiet"`
	// Ending is set by another agent before it sends any signal.
	Ending bool `json:"ending"`
}

// newSession marks a leader that has started nothing yet.
func newSession(leader int, quiet bool) session {
	p, _ := readProcess(leader)
	return session{Leader: leader, Started: p.started, Mark: setMark(leader, newMark(quiet)), Quiet: quiet}
}

// members lists the live processes that are not spared, the leader first.
func (s *session) members() []int {
	pids := listPIDs()
	// A health check usually leaves nothing, and this finds that out cheaply.
	if !slices.ContainsFunc(pids, s.mayHave) {
		return nil
	}
	processes, marks, own := map[int]process{}, map[int]mark{}, s.Mark
	for _, pid := range pids {
		p, alive := readProcess(pid)
		if !alive {
			continue
		}
		processes[pid], marks[pid] = p, readMark(pid)
		// Marks are random. One that an older process has too proves nothing.
		if marks[pid] == s.Mark && p.started < s.Started {
			own = 0
		}
	}
	leader, alive := processes[s.Leader]
	idReused := alive && leader.started != s.Started

	// The nearest ancestor with a known mark decides.
	belongs := func(pid int) (inSession bool) {
		for range processes { // bounded, since pids may be reused while they are read
			p, alive := processes[pid]
			switch {
			case !alive:
				return inSession
			case own != 0 && marks[pid] == own && !inContainer(pid):
				return true
			case slices.Contains(s.SparedMarks, marks[pid]) || slices.Contains(s.Spared, pid):
				return false
			}
			inSession = inSession || p.session == s.Leader && !idReused
			pid = p.parent
		}
		return inSession
	}
	members := slices.DeleteFunc(pids, func(pid int) bool { return !belongs(pid) })
	// Signalled first, it cannot start anything more.
	if i := slices.Index(members, s.Leader); i > 0 {
		members[0], members[i] = members[i], members[0]
	}
	return members
}

func (s *session) mayHave(pid int) bool {
	id, _ := unix.Getsid(pid)
	return id == s.Leader || s.Mark != 0 && readMark(pid) == s.Mark
}

// spareAll keeps all that the leader has started so far, and all that those go on to start.
func (s *session) spareAll() {
	s.Spared = append(s.Spared, slices.DeleteFunc(s.members(), func(pid int) bool { return pid == s.Leader })...)
	if s.Mark == 0 {
		return
	}
	s.SparedMarks = append(s.SparedMarks, s.Mark)
	for slices.Contains(s.SparedMarks, s.Mark) {
		s.Mark = newMark(false)
	}
	s.Mark = setMark(s.Leader, s.Mark)
}

// end reports false if a process is left, stuck in the kernel.
func (s *session) end() (gone bool) {
	grace := termGrace
	if s.Quiet {
		grace = quietTermGrace
	}
	// SIGTERM goes out once, so that what a trap starts for cleaning up may finish.
	return s.signal(syscall.SIGTERM) == 0 || s.awaitEnd(grace, 0) || s.awaitEnd(killGrace, syscall.SIGKILL)
}

// awaitEnd repeats the signal, where 0 sends none, until no process is left.
func (s *session) awaitEnd(limit time.Duration, signal syscall.Signal) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return poll.Waiter{Log: zap.NewNop().Sugar()}.Until(ctx, poll.Every(20*time.Millisecond), func() error {
		if s.signal(signal) > 0 {
			return poll.Pending("the processes to end")
		}
		return nil
	}) == nil
}

func (s *session) signal(signal syscall.Signal) (count int) {
	members := s.members()
	for _, pid := range members {
		_ = syscall.Kill(pid, signal) // it may have just ended
	}
	return len(members)
}
