package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/volumes/poll"
)

const (
	// readLag is how long reads may still show things as they were before a change.
	readLag = 5 * time.Second
	// maxReadGap is the longest time between two good reads across which a state counts as having lasted.
	maxReadGap = 30 * time.Second
	// leavingLag is how long an instance that was seen to leave counts as leaving, whatever later reads say.
	leavingLag = time.Minute
	// hungAfter allows a node that says "new" to miss three writes of its tag.
	hungAfter = 4 * nodestate.NewRefreshEvery
	// minTryTime keeps a short --timeout from cutting an action, or a return to service, shorter than it may need.
	minTryTime = 30 * time.Second
	// unlisted is the lifecycle state of an instance that a read has left out, until more reads do.
	unlisted = "Unlisted"
)

// memory is what every command keeps between passes: what it has seen, what it has asked for, and when.
// Its methods return the Step to take, or nil to go on deciding.
type memory struct {
	// view is the latest good one, and now the time of the latest read.
	view      view.View
	now       time.Time
	pass      int
	query     view.Query
	interrupt error
	// readFailed means that the read before this one did, so the good one before that may be old.
	readFailed bool

	// A wait may take limit, and extra for a soak. While backingOut, an interruption does not end it.
	waitStart    time.Time
	limit, extra time.Duration
	backingOut   bool
	// timeout is --timeout. needsView means that what an interruption does depends on a good read.
	timeout   time.Duration
	needsView bool

	streaks  map[condition]streak
	seen     []*history
	attempts map[actionKey]attempt
	notes    []Note
	warned   map[string]bool
}

func newMemory(query view.Query, limit time.Duration) memory {
	return memory{query: query, limit: limit, timeout: limit, streaks: map[condition]streak{}, attempts: map[actionKey]attempt{}, warned: map[string]bool{}}
}

// Query is what the next view must answer.
func (m *memory) Query() view.Query { return m.query }

// decide runs one pass. An error that rests on a view stands only if the next view gives one too.
func (m *memory) decide(v view.View, interrupt error, next func() *Step, stop func(error) *Step) Step {
	m.now, m.interrupt = v.Now, interrupt
	if m.waitStart.IsZero() {
		m.waitStart = v.Now
	}
	var step *Step
	if v.Unknown != nil {
		if m.needsView && v.Now.Sub(m.view.Now) < maxReadGap {
			m.interrupt = nil
		}
		step = m.wait("AWS (%v)", v.Unknown)
	} else {
		m.observe(v)
		if step = next(); step.Err != nil && !m.twice("fails", "") {
			step, m.query.Thorough = lookAgain(), v.Query.Thorough
		}
	}
	if step.Err != nil {
		step = stop(step.Err)
	}
	step.Notes, m.notes, m.readFailed = m.notes, nil, v.Unknown != nil
	return *step
}

func lookAgain() *Step { return &Step{} }

func fail(err error) *Step { return &Step{Done: true, Err: err} }

// errInterrupted marks a wait that a signal ended.
var errInterrupted = errors.New("while waiting")

// wait gives an error once the time is up, or the command is interrupted.
func (m *memory) wait(format string, args ...any) *Step {
	what := fmt.Sprintf(format, args...)
	switch waited := m.now.Sub(m.waitStart); {
	case m.interrupt != nil && !m.backingOut:
		return fail(fmt.Errorf("%w %w for %s", m.interrupt, errInterrupted, what))
	case waited > m.limit+m.extra:
		return fail(fmt.Errorf("%w after %s waiting for %s", poll.ErrTimeout, waited.Round(100*time.Millisecond), what))
	}
	return &Step{Waiting: what}
}

func (m *memory) restartWait() { m.waitStart, m.extra = m.now, 0 }

type condition struct{ what, subject string }

type streak struct {
	since          time.Time
	first, current int
}

// lasted is called in each pass in which a condition holds. It reports whether that has been so in at least
// two good reads in a row, and for the time given.
func (m *memory) lasted(what, subject string, least time.Duration) bool {
	s, found := m.streaks[condition{what, subject}]
	if !found || s.current < m.pass-1 {
		s = streak{since: m.now, first: m.pass}
	}
	s.current = m.pass
	m.streaks[condition{what, subject}] = s
	return s.first < m.pass && m.now.Sub(s.since) >= least
}

// twice is lasted for no time, and so allows no failed read between the two.
func (m *memory) twice(what, subject string) bool { return m.lasted(what, subject, 0) && !m.readFailed }

// lastLook comes before what cannot be undone. It gives nil once two thorough reads in a row have led here.
func (m *memory) lastLook(what, subject string) *Step {
	m.query.Thorough = true
	if m.view.Query.Thorough && m.twice(what, subject) {
		return nil
	}
	return lookAgain()
}

// needHooks gives nil once the groups' hooks are known, or denied.
func (m *memory) needHooks(groups ...string) *Step {
	m.query.Hooks = groups
	for _, name := range groups {
		if _, known := m.view.Hooks[name]; !known && m.view.Denied[view.Hooks] == nil {
			m.query.Thorough = m.view.Query.Thorough
			return lookAgain()
		}
	}
	return nil
}

type attempt struct {
	Result
	// first is when the present run of failures began.
	first time.Time
	// possible means that this try or an earlier one may have taken effect.
	possible bool
}

// Record takes the result of the last Step's action.
func (m *memory) Record(a Action, result Result) {
	tried, found := m.attempts[a.key()]
	if !found || tried.Err == nil {
		tried.first = result.At
	}
	tried.Result, tried.possible = result, tried.possible || result.Outcome == Accepted || result.Outcome == Unanswered
	m.attempts[a.key()] = tried
	if result.Outcome == Accepted && (a.Kind == Terminate || a.Kind == TerminateAndShrink || a.Kind == Abandon) {
		m.history(a.IDs[0]).left = result.At
	}
}

func (m *memory) tried(a Action) attempt { return m.attempts[a.key()] }

// ask takes the first of the actions that reads have had time to show, and do not.
func (m *memory) ask(actions ...Action) *Step {
	for _, a := range actions {
		switch tried := m.tried(a); {
		case tried.Outcome == Failed:
			return fail(tried.Err)
		case tried.Err != nil && m.now.Sub(tried.first) > max(m.timeout, minTryTime):
			return fail(fmt.Errorf("%w trying to %s: %v", poll.ErrTimeout, a, tried.Err)) //nolint:errorlint // its kind is the timeout
		case tried.Outcome == Accepted && m.now.Sub(tried.At) < readLag:
			continue
		case tried.Err != nil || m.interrupt != nil || tried.Outcome == Accepted:
			if step := m.wait("AWS to %s%s", a, because(tried.Err)); step.Err != nil {
				return step
			}
		}
		return &Step{Action: &a}
	}
	return m.wait("a read to show the change (%s)", actions[0])
}

func because(err error) string {
	if err == nil {
		return ""
	}
	return " (" + err.Error() + ")"
}

// A history is what the reads so far have shown of an instance.
type history struct {
	group string
	last  view.Member
	gone  bool
	// left is when it was seen to leave, or Auto Scaling accepted its end.
	left time.Time
	// wrote is when its tag was last seen to have a new time.
	wrote time.Time
	// wellSince is when it was first seen well without a break, and wellWritten its tag's time then.
	wellSince, wellWritten time.Time
	// soakRestarted means that it has been seen not well in its soak.
	soaked, soakRestarted bool
}

func (m *memory) history(id string) *history {
	if i := slices.IndexFunc(m.seen, func(s *history) bool { return s.last.ID == id }); i >= 0 {
		return m.seen[i]
	}
	m.seen = append(m.seen, &history{last: view.Member{ID: id}})
	return m.seen[len(m.seen)-1]
}

// observe corrects a view by the earlier ones. No instance comes back from leaving, and none is gone at the first read that lacks it.
func (m *memory) observe(v view.View) {
	afterGap := v.Now.Sub(m.view.Now) > maxReadGap
	if afterGap {
		clear(m.streaks)
	}
	m.view, m.pass = v, m.pass+1
	m.query.Thorough, m.query.Launches, m.query.Hooks = false, nil, nil
	for _, s := range m.seen {
		i := slices.IndexFunc(v.Groups, func(g view.Group) bool { return g.Name == s.group })
		if i < 0 || s.gone || v.Groups[i].Lists(s.last.ID) {
			continue
		}
		least := readLag
		if !s.left.IsZero() {
			least = 0
		}
		if s.gone = m.lasted("unlisted", s.last.ID, least); !s.gone {
			missing := s.last
			missing.Lifecycle = unlisted
			v.Groups[i].Members = append(v.Groups[i].Members, missing)
		}
	}
	for _, g := range v.Groups {
		for i := range g.Members {
			m.correct(g.Name, &g.Members[i], afterGap)
		}
	}
}

func (m *memory) correct(group string, member *view.Member, afterGap bool) {
	s := m.history(member.ID)
	switch {
	case member.Leaving():
		s.left = m.now
	case !s.left.IsZero() && m.now.Sub(s.left) < leavingLag:
		member.Lifecycle = "Terminating"
	}
	if afterGap || !member.Written.Equal(s.last.Written) {
		s.wrote = m.now
	}
	if member.Report.HealthyAnd(nodestate.WordNew) && m.now.Sub(s.wrote) > hungAfter {
		member.Report = nodestate.Report{State: nodestate.Unknown, Reason: "it has stopped writing its tag, as a hung instance does"}
	}
	if well := member.InService() && member.Well(); !well {
		s.wellSince = time.Time{}
	} else if s.wellSince.IsZero() || afterGap || s.wellWritten.IsZero() && member.Publishes() {
		s.wellSince, s.wellWritten = m.now, member.Written
	}
	// Why an instance failed matters more than that it then left.
	if report := s.last.Report; member.Leaving() && report.State == nodestate.Failed {
		member.Report = report
	}
	s.group, s.last, s.gone = group, *member, s.gone && member.Leaving()
}

func (m *memory) info(group, format string, args ...any) {
	m.notes = append(m.notes, Note{Group: group, Text: fmt.Sprintf(format, args...)})
}

// warn gives each warning once. The subject tells one from another.
func (m *memory) warn(subject, format string, args ...any) {
	if !m.warned[subject] {
		m.warned[subject] = true
		m.notes = append(m.notes, Note{Text: fmt.Sprintf(format, args...), Warning: true})
	}
}

// listSome keeps a message about 200 groups to one line.
func listSome(items []string, separator string) string {
	const shown = 9
	if len(items) <= shown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], separator), len(items)-shown)
}
