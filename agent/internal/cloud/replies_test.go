package cloud_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"nodeagent/agent/internal/cloud/cloudtest"
)

// net/http ends a request with this copy, and closes the connection if it fails.
func TestTheLastReadOfARequestMayFollowItsReply(t *testing.T) {
	var body io.Reader
	reply, err := cloudtest.New(t).Clients.AutoScaling.DescribeAutoScalingGroups(t.Context(), nil, func(o *autoscaling.Options) {
		client := o.HTTPClient
		o.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			body = r.Body
			return client.Do(r)
		})
	})
	if err != nil || len(reply.AutoScalingGroups) != 1 {
		t.Fatalf("the call returns %+v, %v", reply, err)
	}
	if extra, err := io.Copy(io.Discard, body); extra != 0 || err != nil {
		t.Errorf("the last read gives %d bytes and %v", extra, err)
	}
}
