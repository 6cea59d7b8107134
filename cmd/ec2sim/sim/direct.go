package sim

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Direct answers the SDK's calls of a workstation from a Cloud, with the same actions as Handler but with no
// HTTP. That is fast enough to simulate hours in a millisecond.
type Direct struct {
	Cloud *Cloud
	// Around makes each call, or fails it. A call with a staleness gets an earlier reply to the same request
	// from History, if one is no older than that.
	Around  func(ctx context.Context, call DirectCall) *Fault
	History History
}

// A DirectCall has yet to take effect.
type DirectCall struct {
	Action string
	Form   url.Values
	Make   func(staleness time.Duration) *Fault
}

// History has the replies to each read, the oldest first. Several Directs may share one.
type History map[string][]pastReply

type pastReply struct {
	at    time.Time
	reply any
	fault *Fault
}

// recall notes a reply, and gives the oldest that is within the staleness.
func (h History) recall(key string, now pastReply, staleness time.Duration) pastReply {
	// The first reply stays, since a read from before any change is the most misleading.
	const kept = 16
	if h[key] = append(h[key], now); len(h[key]) > kept {
		h[key] = slices.Delete(h[key], 1, 2)
	}
	for _, earlier := range h[key] {
		if now.at.Sub(earlier.at) <= staleness {
			return earlier
		}
	}
	return now
}

// directRequest builds a request as the SDK would encode it. key tells one read from another.
type directRequest struct {
	request
	key     strings.Builder
	perform func(*Cloud, request) (any, *Fault)
}

func newDirectRequest(service, name string) *directRequest {
	a, _ := findAction(name)
	r := &directRequest{request: request{service: service, action: name, form: url.Values{}}, perform: a.perform}
	r.key.WriteString(name)
	return r
}

func (r *directRequest) note(words ...string) {
	for _, word := range words {
		r.key.WriteByte(' ')
		r.key.WriteString(word)
	}
}

func (r *directRequest) set(name string, value *string) *directRequest {
	if value != nil {
		r.form[name] = []string{*value}
		r.note(*value)
	}
	return r
}

func (r *directRequest) setNumber(name string, value *int32) *directRequest {
	if value == nil {
		return r
	}
	return r.set(name, new(strconv.Itoa(int(*value))))
}

func (r *directRequest) setBool(name string, value *bool) *directRequest {
	if value == nil {
		return r
	}
	return r.set(name, new(strconv.FormatBool(*value)))
}

func (r *directRequest) setList(prefix string, values []string) *directRequest {
	for i := range values {
		r.set(prefix+"."+strconv.Itoa(i+1), &values[i])
	}
	return r
}

func (r *directRequest) addFilter(name *string, values []string) {
	r.filters = append(r.filters, filter{*name, values})
	r.note(*name)
	r.note(values...)
}

// callDirect gives an error of the type that the SDK would.
func callDirect[Reply any](ctx context.Context, d Direct, r *directRequest) (reply Reply, err error) {
	failure := d.Around(ctx, DirectCall{Action: r.action, Form: r.form, Make: func(staleness time.Duration) *Fault {
		answer := pastReply{at: time.Now()}
		d.Cloud.With(func() { answer.reply, answer.fault = r.perform(d.Cloud, r.request) })
		if strings.HasPrefix(r.action, "Describe") || r.action == "GetParameter" {
			answer = d.History.recall(r.key.String(), answer, staleness)
		}
		reply, _ = answer.reply.(Reply) // a fault has none
		return answer.fault
	}})
	switch {
	case failure == nil:
		return reply, nil
	case failure.Lost:
		err = errors.New("the connection was cut")
	default:
		err = &smithyhttp.ResponseError{
			Response: &smithyhttp.Response{Response: &http.Response{StatusCode: cmp.Or(failure.Status, http.StatusBadRequest)}},
			Err:      &smithy.GenericAPIError{Code: failure.Code, Message: failure.Message},
		}
	}
	var none Reply
	return none, &smithy.OperationError{ServiceID: r.service, OperationName: r.action, Err: err}
}
