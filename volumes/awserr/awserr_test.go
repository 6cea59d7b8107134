package awserr

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/internal/problem"
)

func TestExplain(t *testing.T) {
	var code, message string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		if r.Method == http.MethodConnect || r.URL.IsAbs() {
			fmt.Fprint(w, "<html>Blocked</html>")
		} else {
			fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", code, message)
		}
	}))
	defer server.Close()
	// The server is the proxy too, so a request for ec2.invalid goes no further.
	address := server.Listener.Addr().String()
	t.Setenv("HTTP_PROXY", "http://user:hunter2@"+address)
	t.Setenv("HTTPS_PROXY", "http://user:hunter2@"+address)
	t.Setenv("NO_PROXY", "localhost")
	for _, c := range []struct {
		endpoint, code, message string
		cause, remedy           string
		transient               bool
	}{
		{server.URL, "UnauthorizedOperation", "Denied in a service control policy. Encoded authorization failure message: hunter2",
			"IAM denies ec2:DescribeVolumes (UnauthorizedOperation: Denied in a service control policy.)", "iam-policy", false},
		{server.URL, "SignatureDoesNotMatch", "Signature expired: 1 is now earlier than 2", "Signature expired", "clock", false},
		{server.URL, "RequestExpired", "Request has expired.", "Request has expired.", "", true},
		{"https://ec2.invalid", "", "", "through the proxy " + address, "NO_PROXY", true},
		{"http://ec2.invalid", "", "", "through the proxy " + address + ": 403", "NO_PROXY", false},
	} {
		code, message = c.code, c.message
		_, err := ec2.New(ec2.Options{Region: "us-east-1", BaseEndpoint: &c.endpoint, Retryer: aws.NopRetryer{}}).DescribeVolumes(t.Context(), nil)
		err = Explain(Explain(err))
		cause, remedy := problem.Parts(err)
		if !strings.Contains(cause, c.cause) || !strings.Contains(remedy, c.remedy) || strings.Contains(cause, "hunter2") || Transient(err) != c.transient {
			t.Errorf("%s %s: the cause is %q, the remedy %q, and Transient %v", c.endpoint, c.code, cause, remedy, Transient(err))
		}
	}
}
