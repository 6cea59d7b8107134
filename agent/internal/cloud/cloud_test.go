package cloud

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"nodeagent/volumes/awserr"
)

func TestGraceCoversOnlyWhatMayPass(t *testing.T) {
	transient := func(ctx context.Context, code, message string) bool {
		err := applyGrace(ctx, "Call", &smithy.GenericAPIError{Code: code, Message: message})
		return awserr.Transient(&smithy.OperationError{ServiceID: "EC2", OperationName: "Call", Err: err})
	}
	for _, c := range []struct {
		code, message string
		passes        bool
	}{
		{"UnauthorizedOperation", "", true},
		{"AccessDeniedException", "", true},
		{"AssumeRoleUnauthorizedAccess", "", true},
		{"SignatureDoesNotMatch", "Signature expired: 20260101T000000Z is now earlier", true},
		{"SignatureDoesNotMatch", "The request signature we calculated does not match", false},
		{"CustomerKeyHasBeenRevoked", "", false},
	} {
		granted, spent := WithGrace(t.Context()), WithGrace(t.Context())
		spent.Value(graceKey{}).(*sync.Map).Store("Call", time.Now().Add(-GracePeriod))
		if got := transient(granted, c.code, c.message); got != c.passes {
			t.Errorf("%s %q is transient on a first boot: %t", c.code, c.message, got)
		}
		for name, ctx := range map[string]context.Context{"no": t.Context(), "a withdrawn": WithoutGrace(granted), "a spent": spent} {
			if transient(ctx, c.code, c.message) {
				t.Errorf("%s is transient with %s grace", c.code, name)
			}
		}
	}
}

// It only builds the clients, and calls nothing.
func TestAnIPv6OnlyInstanceUsesDualStackEndpoints(t *testing.T) {
	t.Setenv("AWS_CONFIG_FILE", "/dev/null")
	for _, c := range []struct {
		ipv6Only  bool
		endpoint  string
		dualStack bool
	}{{false, "", false}, {true, "", true}, {true, "http://[::1]:1", false}} {
		t.Setenv("AWS_ENDPOINT_URL", c.endpoint)
		clients, err := New(t.Context(), &Metadata{}, Place{Region: "us-east-1", IPv6Only: c.ipv6Only})
		if err != nil {
			t.Fatal(err)
		}
		for _, got := range []aws.DualStackEndpointState{clients.EC2.Options().EndpointOptions.UseDualStackEndpoint, clients.AutoScaling.Options().EndpointOptions.UseDualStackEndpoint} {
			if (got == aws.DualStackEndpointStateEnabled) != c.dualStack {
				t.Errorf("%+v: the setting is %v", c, got)
			}
		}
	}
}
