package sim

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
)

// A protocol is how one service words its replies.
type protocol struct {
	json bool
	// errorWrappers are the XML elements around an error.
	errorWrappers    []string
	denied, clockOff Fault
}

const signatureExpired = "Signature expired: the request's time is more than 15 min. earlier than the server's."

var (
	queryProtocol = protocol{
		errorWrappers: []string{"ErrorResponse"},
		denied:        Fault{Code: "AccessDenied", Status: http.StatusForbidden},
		clockOff:      Fault{Code: "SignatureDoesNotMatch", Message: signatureExpired, Status: http.StatusForbidden},
	}
	jsonProtocol = protocol{
		json:     true,
		denied:   Fault{Code: "AccessDeniedException"},
		clockOff: Fault{Code: "InvalidSignatureException", Message: signatureExpired},
	}
	protocols = map[string]protocol{
		"autoscaling": queryProtocol, "route53": queryProtocol, "ssm": jsonProtocol, "secretsmanager": jsonProtocol,
		"ec2": {
			errorWrappers: []string{"Response", "Errors"},
			denied:        Fault{Code: "UnauthorizedOperation", Message: "You are not authorized to perform this operation. ", Status: http.StatusForbidden},
			clockOff:      Fault{Code: "RequestExpired", Message: "Request has expired."},
		},
		"s3": {
			denied:   queryProtocol.denied,
			clockOff: Fault{Code: "RequestTimeTooSkewed", Message: "The difference between the request time and the current time is too large.", Status: http.StatusForbidden},
		},
	}
)

func parseRequest(r *http.Request, caller *Instance) request {
	call := request{path: r.URL.Path[1:], caller: caller, authorization: r.Header.Get("Authorization")}
	target, action, isJSON := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	switch {
	case isJSON:
		call.service, call.action = strings.ToLower(strings.TrimPrefix(target, "Amazon")), action
	case strings.HasPrefix(call.path, route53Version+"change/"):
		call.service, call.action = "route53", "GetChange"
	case strings.HasPrefix(call.path, route53Version) && r.Method == http.MethodPost:
		call.service, call.action = "route53", "ChangeResourceRecordSets"
	case strings.HasPrefix(call.path, route53Version):
		call.service, call.action = "route53", r.Method+" "+r.URL.Path
	case r.Method != http.MethodPost:
		call.service, call.action = "s3", "GetObject"
	case r.PostFormValue("Version") == "2016-11-15":
		call.service, call.action, call.form = "ec2", r.PostFormValue("Action"), r.PostForm
	default:
		call.service, call.action, call.form = "autoscaling", r.PostFormValue("Action"), r.PostForm
	}
	call.filters = call.parseFilters()
	call.body, _ = io.ReadAll(r.Body) // one that is cut short does not parse
	return call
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
	case protocols[r.service].json:
		_ = json.NewEncoder(w).Encode(result)
	case r.service == "autoscaling":
		writeXML(w, result, r.action+"Result", r.action+"Response")
	default:
		writeXML(w, result, r.action+"Response")
	}
}

func writeHalfResult(w http.ResponseWriter, r request, result any) {
	whole := httptest.NewRecorder()
	writeResult(whole, r, result)
	w.Header().Set("Content-Length", strconv.Itoa(whole.Body.Len()))
	_, _ = w.Write(whole.Body.Next(whole.Body.Len() / 2))
	_ = http.NewResponseController(w).Flush()
}

func writeFault(w http.ResponseWriter, r request, f *Fault) {
	body := struct {
		Code    string `json:"__type"`
		Message string `json:"message"`
	}{f.Code, cmp.Or(f.Message, f.Code)}
	w.WriteHeader(cmp.Or(f.Status, http.StatusBadRequest))
	if p := protocols[r.service]; p.json {
		_ = json.NewEncoder(w).Encode(body)
	} else {
		writeXML(w, body, "Error", p.errorWrappers...)
	}
}
