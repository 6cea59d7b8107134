package sim

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// OperatorKey is an access key that may do anything, as a person at a workstation may.
const OperatorKey = "AKIAOPERATOR"

// Fault is an API error.
type Fault struct {
	Code, Message string
	// Status is 400 by default.
	Status int
	// Lost means that the call takes effect, but its connection is cut in place of a reply.
	Lost bool
	// Stalls means that the reply stops halfway through its body, with the connection left open.
	Stalls bool
}

func fault(code, format string, args ...any) *Fault {
	return &Fault{Code: code, Message: fmt.Sprintf(format, args...)}
}

type request struct {
	service, action string
	form            url.Values
	// path has no leading slash. It and body are for the services that take no form.
	path          string
	body          []byte
	caller        *Instance
	authorization string
	filters       []filter
}

func (r request) fromOperator() bool { return strings.Contains(r.authorization, OperatorKey) }

// An action is one API call. Both functions run with the lock held.
type action struct {
	perform func(*Cloud, request) (any, *Fault)
	// resources lists what IAM checks the call against. Without it, that is "*".
	resources func(*Cloud, request) []resource
}

// actionTables has the table of each file that answers calls.
var actionTables = []map[string]action{ec2Actions, tagActions, snapshotActions, autoScalingActions, contentActions, parameterActions, route53Actions}

func findAction(name string) (action, bool) {
	for _, table := range actionTables {
		if a, ok := table[name]; ok {
			return a, true
		}
	}
	return action{}, false
}

// Handler serves the metadata service and the APIs, as one instance sees them.
func (c *Cloud) Handler(instance *Instance) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/latest/") {
			c.serveMetadata(w, r, instance)
			return
		}
		c.serveAPI(r.Context(), w, parseRequest(r, instance))
	})
}

func (c *Cloud) serveAPI(ctx context.Context, w http.ResponseWriter, r request) {
	w.Header().Set("Date", c.dateHeader())
	var (
		latency   time.Duration
		intercept func(string, bool) bool
		result    any
		failure   *Fault
	)
	c.With(func() { latency, intercept = c.Latency, c.Intercept })
	time.Sleep(latency / 2)
	if intercept != nil && intercept(r.action, false) {
		panic(http.ErrAbortHandler)
	}
	// Counted with its effect, so that a test that has seen the count cannot change the answer.
	c.With(func() {
		c.calls = append(c.calls, Call{r.action, r.form.Get("DryRun") == "true"})
		result, failure = c.answer(r)
	})
	if intercept != nil && intercept(r.action, true) || failure != nil && failure.Lost {
		panic(http.ErrAbortHandler)
	}
	time.Sleep(latency / 2)
	switch {
	case failure == nil:
		writeResult(w, r, result)
	case failure.Stalls:
		writeHalfResult(w, r, result)
		<-ctx.Done()
	default:
		writeFault(w, r, failure)
	}
}

func (c *Cloud) answer(r request) (any, *Fault) {
	a, known := findAction(r.action)
	if !known {
		return nil, fault("InvalidAction", "ec2sim does not simulate %s.", r.action)
	}
	resources := []resource{{arn: "*"}}
	if a.resources != nil {
		resources = a.resources(c, r)
	}
	if failure := c.admit(r, resources); failure != nil {
		return nil, failure
	}
	var planned *Fault
	if queue := c.Faults[r.action]; len(queue) > 0 {
		if planned, c.Faults[r.action] = &queue[0], queue[1:]; !planned.Lost && !planned.Stalls {
			return nil, planned
		}
	}
	result, failure := a.perform(c, r)
	return result, cmp.Or(planned, failure)
}

func (c *Cloud) admit(r request, resources []resource) *Fault {
	denial := r.authorise(r.service+":"+r.action, resources...)
	switch {
	case c.Down:
		return &Fault{Code: "Unavailable", Message: "The server is overloaded.", Status: http.StatusServiceUnavailable}
	case r.caller.ClockOff:
		return new(protocols[r.service].clockOff)
	case !r.fromOperator() && !strings.Contains(r.authorization, r.caller.accessKey()+"/"):
		return fault("RequestExpired", "Request has expired.")
	case c.Throttled && r.service == "ec2" && !c.takeToken(r.action):
		return &Fault{Code: "RequestLimitExceeded", Message: "Request limit exceeded.", Status: http.StatusServiceUnavailable}
	case denial != nil:
		return denial
	case r.form.Get("DryRun") == "true":
		return &Fault{Code: "DryRunOperation", Message: "Request would have succeeded, but DryRun flag is set.", Status: http.StatusPreconditionFailed}
	}
	return nil
}
