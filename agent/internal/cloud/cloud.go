// Package cloud builds the AWS clients: IMDSv2 only, a deadline on every call, and no hidden retries.
package cloud

import (
	"context"
	"errors"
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

	"nodeagent/volumes/awserr"
)

// callTimeout is far above a normal call, and well below the shortest lifecycle hook, 30 s.
const callTimeout = 10 * time.Second

// Clients are the AWS services of one region.
type Clients struct {
	EC2         *ec2.Client
	AutoScaling *autoscaling.Client
	Config      aws.Config
}

// New makes no call. With an empty region, the SDK's own settings decide.
func New(ctx context.Context, metadata *Metadata, region string) (*Clients, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		// Left alone, the SDK would fetch credentials with a client of its own that falls back to IMDSv1.
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadata.client }),
		// Callers retry, because they know what to look at again first, and they say that they wait.
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = callTimeout })),
		config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("load the AWS settings: %w", err)
	}
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(guardCalls(cfg.Credentials), middleware.Before)
	})
	return &Clients{ec2.NewFromConfig(cfg), autoscaling.NewFromConfig(cfg), cfg}, nil
}

// guardCalls bounds each call, and drops credentials that AWS has stopped taking.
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
		return out, metadata, err
	})
}

// Object opens an S3 object, in whichever region its bucket is.
func (c *Clients) Object(ctx context.Context, bucket, key string) (io.ReadCloser, error) {
	client, input := s3.NewFromConfig(c.Config), &s3.GetObjectInput{Bucket: &bucket, Key: &key}
	object, err := client.GetObject(ctx, input)
	if failure, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		if region := failure.Response.Header.Get("X-Amz-Bucket-Region"); region != "" && region != c.Config.Region {
			object, err = client.GetObject(ctx, input, func(o *s3.Options) { o.Region = region })
		}
	}
	if err != nil {
		return nil, fmt.Errorf("s3://%s/%s: %w", bucket, key, awserr.Explain(err))
	}
	return object.Body, nil
}
