// Package cloud builds the AWS clients: IMDSv2 only, a deadline on every call, and no hidden retries.
package cloud

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"nodeagent/volumes/awserr"
)

// callTimeout is far above a normal call, and well below the shortest lifecycle hook, 30 s.
const callTimeout = 10 * time.Second

// Place is where the calls come from. With an empty Region, the SDK's own settings decide.
type Place struct {
	Region   string
	IPv6Only bool
}

// Clients are the AWS services of one region. A feature that alone uses a service builds its client from Config.
type Clients struct {
	EC2         *ec2.Client
	AutoScaling *autoscaling.Client
	Config      aws.Config

	place Place
}

// New makes no call.
func New(ctx context.Context, metadata *Metadata, place Place, more ...func(*config.LoadOptions) error) (*Clients, error) {
	cfg, err := config.LoadDefaultConfig(ctx, append(more,
		config.WithRegion(place.Region),
		// Left alone, the SDK would fetch credentials with a client of its own that falls back to IMDSv1.
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadata.client }),
		// Callers retry, because they know what to look at again first, and they say that they wait.
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = callTimeout })),
		config.WithAPIOptions([]func(*middleware.Stack) error{hideWriteTo}),
		config.WithLogger(logging.Nop{}))...)
	if err != nil {
		return nil, fmt.Errorf("load the AWS settings: %w", err)
	}
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(guardCalls(cfg.Credentials), middleware.Before)
	})
	c := &Clients{Config: cfg, place: place}
	c.EC2 = ec2.NewFromConfig(cfg, func(o *ec2.Options) { c.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint) })
	c.AutoScaling = autoscaling.NewFromConfig(cfg, func(o *autoscaling.Options) { c.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint) })
	return c, nil
}

// PickEndpoint gives a client on an IPv6-only instance the dual-stack endpoint, since the usual ones have
// only IPv4. It leaves the user's own choice alone: the SDK refuses dual-stack with a custom endpoint.
func (c *Clients) PickEndpoint(custom *string, dualStack *aws.DualStackEndpointState) {
	if c.place.IPv6Only && custom == nil && *dualStack == aws.DualStackEndpointStateUnset {
		*dualStack = aws.DualStackEndpointStateEnabled
	}
}

// guardCalls bounds each call, drops credentials that AWS has stopped taking, and applies a grace period.
func guardCalls(credentials aws.CredentialsProvider) middleware.InitializeMiddleware {
	return middleware.InitializeMiddlewareFunc("nodeagent", func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
		if _, streams := in.Parameters.(*s3.GetObjectInput); !streams {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, callTimeout)
			defer cancel()
		}
		out, metadata, err := next.HandleInitialize(ctx, in)
		if cache, ok := credentials.(*aws.CredentialsCache); ok && awserr.Expired(err) {
			cache.Invalidate()
		}
		return out, metadata, applyGrace(ctx, middleware.GetOperationName(ctx), err)
	})
}

// hideWriteTo hides the WriteTo of a request's body. The SDK closes the body as soon as a reply begins, and its
// WriteTo then fails. On a busy machine, net/http makes its last read that late, and cuts the reply off.
func hideWriteTo(stack *middleware.Stack) error {
	return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("keepReplies", func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (_ middleware.DeserializeOutput, _ middleware.Metadata, err error) {
		if request, ok := in.Request.(*smithyhttp.Request); ok && request.GetStream() != nil {
			if in.Request, err = request.SetStream(struct{ io.Reader }{request.GetStream()}); err != nil {
				return middleware.DeserializeOutput{}, middleware.Metadata{}, err
			}
		}
		return next.HandleDeserialize(ctx, in)
	}), middleware.After)
}

// ConfiguredRegion returns the region of the AWS variables or profile, or "". It makes no request.
func ConfiguredRegion(ctx context.Context) string {
	cfg, _ := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{})) // settings that cannot be read name none
	return cfg.Region
}
