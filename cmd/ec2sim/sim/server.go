package sim

import (
	"cmp"
	"encoding/xml"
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
}

func fault(code, format string, args ...any) *Fault {
	return &Fault{Code: code, Message: fmt.Sprintf(format, args...)}
}

type request struct {
	service, action string
	form            url.Values
	// object is "bucket/key", for S3.
	object        string
	caller        *Instance
	authorization string
}

// An action is one API call. Both functions run with the lock held.
type action struct {
	perform func(*Cloud, request) (any, *Fault)
	// resources lists what IAM checks the call against. Without it, that is "*".
	resources func(*Cloud, request) []resource
}

// actionTables has the table of each file that answers calls.
var actionTables = []map[string]action{ec2Actions, snapshotActions, autoScalingActions, s3Actions}

func findAction(name string) (action, bool) {
	for _, table := range actionTables {
		if a, ok := table[name]; ok {
			return a, true
		}
	}
	return action{}, false
}

// Handler serves the metadata service, EC2, Auto Scaling and S3, as one instance sees them.
func (c *Cloud) Handler(instance *Instance) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/latest/") {
			c.serveMetadata(w, r, instance)
			return
		}
		call := request{service: "s3", action: "GetObject", object: r.URL.Path[1:], caller: instance, authorization: r.Header.Get("Authorization")}
		if r.Method == http.MethodPost {
			call.service, call.action, call.form = "autoscaling", r.PostFormValue("Action"), r.PostForm
			if call.form.Get("Version") == "2016-11-15" {
				call.service = "ec2"
			}
		}
		c.serveAPI(w, call)
	})
}

func (c *Cloud) serveAPI(w http.ResponseWriter, r request) {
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
	if failure != nil {
		writeFault(w, r, failure)
	} else {
		writeResult(w, r, result)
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
		if planned, c.Faults[r.action] = &queue[0], queue[1:]; !planned.Lost {
			return nil, planned
		}
	}
	result, failure := a.perform(c, r)
	return result, cmp.Or(planned, failure)
}

func (c *Cloud) admit(r request, resources []resource) *Fault {
	operator := strings.Contains(r.authorization, OperatorKey)
	switch {
	case c.Down:
		return &Fault{Code: "Unavailable", Message: "The server is overloaded.", Status: http.StatusServiceUnavailable}
	case !operator && !strings.Contains(r.authorization, r.caller.accessKey()+"/"):
		return fault("RequestExpired", "Request has expired.")
	case c.Throttled && r.service == "ec2" && !c.takeToken(r.action):
		return &Fault{Code: "RequestLimitExceeded", Message: "Request limit exceeded.", Status: http.StatusServiceUnavailable}
	case !operator && !r.caller.Policy.allows(r.service+":"+r.action, resources):
		code := "AccessDenied"
		if r.service == "ec2" {
			code = "UnauthorizedOperation"
		}
		return &Fault{Code: code, Message: "You are not authorized to perform this operation.", Status: http.StatusForbidden}
	case r.form.Get("DryRun") == "true":
		return &Fault{Code: "DryRunOperation", Message: "Request would have succeeded, but DryRun flag is set.", Status: http.StatusPreconditionFailed}
	}
	return nil
}

var s3Actions = map[string]action{"GetObject": {(*Cloud).getObject, (*Cloud).namedObject}}

func (c *Cloud) namedObject(r request) []resource {
	return []resource{{arn: "arn:aws:s3:::" + r.object}}
}

func (c *Cloud) getObject(r request) (any, *Fault) {
	if object, ok := c.Objects[r.object]; ok {
		return object, nil
	}
	return nil, &Fault{Code: "NoSuchKey", Message: "The specified key does not exist.", Status: http.StatusNotFound}
}

// A bucket is one action's rate limit, which the whole account shares.
type bucket struct {
	spent float64
	at    time.Time
}

func (c *Cloud) takeToken(action string) bool {
	burst, refill := 50.0, 5.0
	if strings.HasPrefix(action, "Describe") {
		burst, refill = 100, 20
	}
	b := cmp.Or(c.buckets[action], &bucket{})
	c.buckets[action] = b
	b.spent, b.at = max(0, b.spent-time.Since(b.at).Seconds()*refill), time.Now()
	if b.spent+1 > burst {
		return false
	}
	b.spent++
	return true
}

// Errors in writing mean that the caller has gone, as a killed agent has.
func writeXML(w http.ResponseWriter, value any, name string, wrappers ...string) {
	for _, wrapper := range wrappers {
		fmt.Fprintf(w, "<%s>", wrapper)
		defer fmt.Fprintf(w, "</%s>", wrapper)
	}
	_ = xml.NewEncoder(w).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: name}})
}

func writeResult(w http.ResponseWriter, r request, result any) {
	switch object, isObject := result.([]byte); {
	case isObject:
		_, _ = w.Write(object)
	case r.service == "ec2":
		writeXML(w, result, r.action+"Response")
	default:
		writeXML(w, result, r.action+"Result", r.action+"Response")
	}
}

func writeFault(w http.ResponseWriter, r request, f *Fault) {
	wrappers := map[string][]string{"ec2": {"Response", "Errors"}, "autoscaling": {"ErrorResponse"}}
	w.WriteHeader(cmp.Or(f.Status, http.StatusBadRequest))
	writeXML(w, struct{ Code, Message string }{f.Code, cmp.Or(f.Message, f.Code)}, "Error", wrappers[r.service]...)
}
