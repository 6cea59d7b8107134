package simulation

import (
	"context"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"time"

	"nodeagent/cmd/ec2sim/sim"
)

// What may befall a call.
const (
	killed      = "a command is killed"
	interrupted = "a command is interrupted"
	lostReply   = "a reply is lost"
	lostRequest = "a request is lost"
	late        = "a call is slow"
	throttled   = "a call is throttled"
	denied      = "a call is denied for a moment"
	lagging     = "reads lag"
	staleOnce   = "one read is very old"
	busy        = "a group is busy"
	noLock      = "the lock is denied"
	frozen      = "a command is frozen past the lock's expiry"
)

var apiFaults = []string{killed, interrupted, lostReply, lostRequest, late, throttled, denied, lagging, staleOnce, busy, noLock, frozen}

// What may befall the cluster.
const (
	instanceDies    = "an instance dies"
	instanceHangs   = "an instance hangs"
	instanceSickens = "an instance turns unhealthy"
	standby         = "an instance goes into Standby"
	scaledToZero    = "a group is scaled to zero"
	apply           = "terraform apply resets the capacity"
	withdrawn       = "the template is put back"
	newTemplate     = "the template changes again"
	backedUp        = "a node makes a backup"
	blinded         = "an instance turns unhealthy while a read is denied"
)

var mishaps = []string{instanceDies, instanceHangs, instanceSickens, standby, scaledToZero, apply, withdrawn, newTemplate, backedUp, blinded}

// lagLimit is how far reads lag at most, but for the one that is very old.
const lagLimit = 4 * time.Second

type faults struct {
	// rates has each fault's chance at each call, in percent.
	rates   []rate
	planned []mishap
	// revoked is a read that the role has lost for a while.
	revoked string
	history sim.History
}

type rate struct {
	fault   string
	percent int
}

type mishap struct {
	at   time.Time
	kind string
	// undo, if set, ends an earlier mishap.
	undo func()
}

func (w *world) planFaults() {
	w.history = sim.History{}
	if w.calm {
		return
	}
	for _, fault := range []string{lostReply, lostRequest, late, throttled, denied, staleOnce, busy} {
		if w.chance(25) {
			w.rates = append(w.rates, rate{fault, pick(w, 3, 8, 20)})
		}
	}
	if w.chance(15) {
		w.rates = append(w.rates, rate{staleOnce, 40})
	}
	if w.chance(20) {
		w.rates = append(w.rates, rate{lagging, 60})
	} else if w.chance(15) {
		w.cloud.Staleness = w.between(time.Second, lagLimit)
	}
	for range pick(w, 0, 1, 1, 2, 3) {
		at := w.start.Add(w.between(0, time.Duration(len(w.nodes))*pick(w, 10*time.Second, 45*time.Second)))
		w.planned = append(w.planned, mishap{at: at, kind: pick(w, append(mishaps, instanceDies, instanceSickens)...)})
	}
	for _, n := range w.nodes {
		a := n.agents[0]
		a.knowsNoHandover, a.badDrain = w.chance(6), w.chance(8)
		a.metadataLag = pick(w, 0, 0, 0, 70*time.Second)
		if w.maybe(5, clockOff) {
			a.clockOff = pick(w, -3*time.Minute, 3*time.Minute, -20*time.Minute)
			a.said = ""
			a.publish()
		}
		a.volumes[0].DeleteOnTermination = w.maybe(2, doomedVolume)
	}
}

func (w *world) befall() {
	for i := 0; i < len(w.planned); i++ {
		if m := w.planned[i]; m.at.Before(time.Now()) {
			if w.planned, i = slices.Delete(w.planned, i, i+1), i-1; m.undo != nil {
				w.log("this is over: %s", m.kind)
				m.undo()
			} else {
				w.strike(m.kind, pick(w, w.nodes...))
			}
		}
	}
}

func (w *world) strike(kind string, n *node) {
	if len(n.agents) == 0 {
		return
	}
	a := pick(w, n.agents...)
	w.log("%s: %s %s", kind, n.Name, a.ID)
	undoLater := func(undo func()) {
		w.planned = append(w.planned, mishap{time.Now().Add(w.between(tick, pick(w, 30*time.Second, 5*time.Minute))), kind, undo})
	}
	switch kind {
	case instanceDies:
		if a.holdsDoomedVolume() {
			return // its loss would not be nodeagent's doing
		}
		n.scaledAt = time.Now()
		w.cloud.Terminate(a.Instance)
	case instanceHangs:
		a.hung = true
	case blinded:
		w.revoked = pick(w, "DescribeInstances", "DescribeInstances", "DescribeVolumes", "DescribeAutoScalingGroups")
		undoLater(func() { w.revoked = "" })
		fallthrough
	case instanceSickens:
		a.sickSince = time.Now()
		undoLater(func() { a.sickSince = time.Time{} })
	case standby:
		if a.State != "InService" || n.Desired != 1 || len(n.agents) > 1 {
			return
		}
		n.scaledAt = time.Now()
		w.cloud.Standby(a.Instance, true)
		undoLater(func() {
			n.scaledAt = time.Now()
			w.cloud.Standby(a.Instance, false)
			w.cloud.Scale(n.Group, min(max(1, n.Desired), n.MaxSize)) // it may have been ended meanwhile
		})
	case scaledToZero, apply:
		if slices.ContainsFunc(n.agents, func(a *agent) bool { return a.State == "Standby" || a.holdsDoomedVolume() }) {
			return
		}
		n.scaledAt = time.Now()
		if kind == apply {
			w.cloud.Scale(n.Group, 1)
			break
		}
		w.cloud.Scale(n.Group, 0)
		undoLater(func() { w.cloud.Scale(n.Group, max(1, n.Desired)) })
	case withdrawn:
		w.publish(1, release{})
	case newTemplate:
		w.publish(len(w.releases)+1, release{kind: good})
	case backedUp:
		if !a.serves() {
			return
		}
		w.backUp(a, time.Now())
	}
	w.note(kind)
}

func isRead(action string) bool {
	return strings.HasPrefix(action, "Describe") || action == "GetParameter"
}

// latency does not draw from the seed's sequence, since a command and its lock may begin calls at the same instant.
func (c *command) latency(action string) time.Duration {
	mixed := (uint64(time.Now().UnixNano()) + c.salt + uint64(len(action))<<32) * 0x9e3779b97f4a7c15
	return 5*time.Millisecond + time.Duration(mixed>>38)
}

// around stands between a command and AWS.
func (c *command) around(ctx context.Context, call sim.DirectCall) *sim.Fault {
	w := c.world
	if !c.dead && ctx.Err() == nil {
		time.Sleep(c.latency(call.Action))
	}
	if c.dead {
		runtime.Goexit()
	} else if ctx.Err() != nil {
		return &sim.Fault{Lost: true}
	}
	fault := c.nextFault(call.Action)
	if fault != "" {
		w.note(fault)
		if w.traced && fault != lagging {
			w.log("%s: %s: %s", c.name, fault, call.Action)
		}
	}
	if isRead(call.Action) && slices.Contains([]string{lostRequest, lostReply, throttled, denied}, fault) {
		defer func() { c.blind = true }()
	}
	if call.Action == "DescribeInstances" {
		c.deniedStates = fault == denied
	}
	var staleness time.Duration
	switch fault {
	case killed:
		if c.dead = true; w.chance(50) {
			runtime.Goexit()
		}
	case interrupted:
		c.interrupt()
	case lostRequest:
		return &sim.Fault{Lost: true}
	case throttled:
		return pick(w, &sim.Fault{Code: "RequestLimitExceeded", Status: http.StatusServiceUnavailable}, &sim.Fault{Code: "Throttling"})
	case denied, noLock:
		return &sim.Fault{Code: "AccessDenied", Status: http.StatusForbidden}
	case busy:
		if call.Action == "PutParameter" {
			return &sim.Fault{Code: "TooManyUpdates"}
		}
		return &sim.Fault{Code: "ScalingActivityInProgress"}
	case late:
		time.Sleep(w.between(0, 4*time.Second))
	case lagging:
		staleness = w.between(0, lagLimit)
	case staleOnce:
		staleness, c.lastVeryOld = w.between(lagLimit, pick(w, time.Minute, time.Hour)), c.passes
	}
	failure := w.perform(c, call, staleness)
	switch fault {
	case killed:
		runtime.Goexit()
	case lostReply:
		return &sim.Fault{Lost: true}
	case late:
		time.Sleep(w.between(0, 4*time.Second))
	}
	if !slices.Contains(c.worked, call.Action) {
		c.worked = append(c.worked, call.Action)
	}
	return failure
}

func (c *command) nextFault(action string) string {
	w := c.world
	if wait := time.Until(c.frozenUntil); wait > 0 {
		time.Sleep(wait + c.latency(action))
	}
	// Most calls are reads, so half the upsets count only changes.
	if !c.upsetCountsChanges || !isRead(action) {
		c.upsetIn--
	}
	switch {
	case c.lacksLock && action == "PutParameter":
		return noLock
	case action == w.revoked && slices.Contains(c.worked, action):
		return denied
	case c.upset == frozen && c.upsetIn <= 0 && action == "DescribeAutoScalingGroups":
		c.upset, c.frozenUntil = "", time.Now().Add(w.between(30*time.Second, 90*time.Second))
		time.Sleep(time.Until(c.frozenUntil))
		return frozen
	case c.upsetIn <= 0 && (c.upset == killed || c.upset == interrupted && action != "PutParameter"):
		upset := c.upset
		c.upset = ""
		return upset
	}
	for _, r := range w.rates {
		if !w.chance(r.percent) {
			continue
		}
		// A denial or a silence at the first try is a role or a network that lacks something, and has another meaning.
		switch first := !slices.Contains(c.worked, action); r.fault {
		case denied:
			if first && (isRead(action) || action == "PutParameter") {
				continue
			}
		case lostReply, lostRequest:
			if first && action == "GetParameter" {
				continue
			}
		case lagging, staleOnce:
			if !isRead(action) || r.fault == staleOnce && c.passes < c.lastVeryOld+3 {
				continue
			}
		case busy:
			if action != "PutParameter" && !strings.HasPrefix(action, "Terminate") {
				continue
			}
		}
		return r.fault
	}
	return ""
}
