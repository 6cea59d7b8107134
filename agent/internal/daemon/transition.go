package daemon

import "nodeagent/agent/internal/lifecycle"

// A stage is how far the instance is into service, or out of it.
type stage int

const (
	// standby has not been seen bound for service, so a warm pool is a way in and not a way out.
	standby stage = iota
	serving
	draining
	// drained still owes the terminate action, which has not begun after a Spot notice alone.
	drained
	// parking completes the action for a return to the warm pool, and releasing that for termination.
	parking
	parked
	releasing
	released
)

// An event is what the metadata service says, or the end of a task.
type event int

const (
	unclear event = iota
	inService
	warmPool
	spotNotice
	terminated
	terminatedInPool
	taskEnded
	// actionCompleted ends a drain that found the terminate action already waiting.
	actionCompleted
)

// A task is what a transition starts.
type task int

const (
	noTask task = iota
	// resume ends any other task, starts the workers, and launches an instance that is back from a warm pool.
	resume
	drain
	park
	release
)

// classify puts termination before a warm pool, and both before a Spot notice.
func classify(target lifecycle.Target, spot, bothRead bool) event {
	switch {
	case target.Terminated() && target.Warmed():
		return terminatedInPool
	case target.Terminated():
		return terminated
	case target.Warmed():
		return warmPool
	case spot:
		return spotNotice
	// Outside a group there is no target, and nothing that could end a Spot notice.
	case target == "InService" && bothRead:
		return inService
	}
	return unclear
}

// transition is a pure function. The metadata repeats itself, so an event that comes too early is seen again.
func transition(from stage, e event) (stage, task) {
	ending := e == terminated || e == terminatedInPool
	switch {
	// Nothing interrupts a drain.
	case from == draining && e == taskEnded:
		return drained, noTask
	case from == draining && e == actionCompleted:
		return released, noTask
	case from == draining:
	case e == inService && from != serving:
		return serving, resume
	case from == standby && e == terminatedInPool: // a spare has nothing to drain
		return releasing, release
	case from == standby && (e == terminated || e == spotNotice),
		from == serving && (ending || e == spotNotice || e == warmPool):
		return draining, drain
	case from == drained && e == warmPool:
		return parking, park
	case (from == drained || from == parking || from == parked) && ending:
		return releasing, release
	case from == parking && e == taskEnded:
		return parked, noTask
	case from == releasing && e == taskEnded:
		return released, noTask
	}
	return from, noTask
}
