package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// errStalled ends a transfer that has brought nothing for as long as a whole call may take.
var errStalled = fmt.Errorf("no data came for %s", callTimeout)

// Download hands an S3 object to use, again from the start if the transfer breaks or stalls.
func (c *Clients) Download(ctx context.Context, wait poll.Waiter, bucket, key string, use func(io.Reader) error) error {
	location := "s3://" + bucket + "/" + key
	return wait.Until(ctx, poll.API, func() error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		object, err := c.getObject(ctx, bucket, key)
		switch {
		case awserr.Transient(err):
			return poll.Pending("%s (%v)", location, err)
		case awserr.Denied(err):
			// Without s3:ListBucket, S3 does not say that a key is missing.
			return problem.New("%s: %w", location, err).WithRemedy("S3 gives the same answer for an object that does not exist, so check the key too")
		case err != nil:
			return fmt.Errorf("%s: %w", location, err)
		}
		defer object.Body.Close()
		body := &transfer{body: object.Body, stall: func() { cancel(errStalled) }}
		if err := use(body); body.failure == nil || err == nil {
			return err
		}
		if errors.Is(context.Cause(ctx), errStalled) {
			body.failure = errStalled
		}
		return poll.Pending("%s (%v)", location, body.failure)
	})
}

// getObject follows a bucket to its region.
func (c *Clients) getObject(ctx context.Context, bucket, key string) (*s3.GetObjectOutput, error) {
	client := s3.NewFromConfig(c.Config, func(o *s3.Options) { c.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint) })
	input := &s3.GetObjectInput{Bucket: &bucket, Key: &key}
	object, err := client.GetObject(ctx, input)
	if failure, ok := errors.AsType[*awshttp.ResponseError](err); ok && failure.Response != nil && failure.Response.Response != nil {
		if region := failure.Response.Header.Get("X-Amz-Bucket-Region"); region != "" && region != c.Config.Region {
			object, err = client.GetObject(ctx, input, func(o *s3.Options) { o.Region = region })
		}
	}
	return object, awserr.Explain(err)
}

// A transfer tells the network's failures from those of whoever reads it.
type transfer struct {
	body    io.Reader
	stall   func()
	failure error
}

func (t *transfer) Read(p []byte) (int, error) {
	defer time.AfterFunc(callTimeout, t.stall).Stop()
	n, err := t.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		t.failure = err
	}
	return n, err
}
