package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"nodeagent/internal/problem"
)

// metadataTimeout is generous for a service that answers in a millisecond, or not at all.
const metadataTimeout = 2 * time.Second

// Metadata is the instance metadata service, over IMDSv2 only and never through a proxy.
type Metadata struct {
	client    *imds.Client
	transport *tokenWatcher
}

// NewMetadata makes no request.
func NewMetadata() (*Metadata, error) {
	environment, err := config.NewEnvConfig()
	if err != nil {
		return nil, fmt.Errorf("read the AWS variables: %w", err)
	}
	watcher := &tokenWatcher{client: http.Client{Transport: &http.Transport{Proxy: nil}, Timeout: metadataTimeout}}
	client := imds.NewFromConfig(aws.Config{ConfigSources: []any{environment}, HTTPClient: watcher}, func(o *imds.Options) {
		o.EnableFallback, o.Retryer = aws.FalseTernary, aws.NopRetryer{}
	})
	return &Metadata{client, watcher}, nil
}

// A tokenWatcher keeps the outcome of the latest token request, which the SDK's errors do not give up.
type tokenWatcher struct {
	client  http.Client
	failure atomic.Pointer[error]
}

func (w *tokenWatcher) Do(request *http.Request) (*http.Response, error) {
	response, err := w.client.Do(request)
	if request.Method != http.MethodPut {
		return response, err
	}
	failure := err
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		failure = problem.New("the token request got no answer, and the likely cause is the hop limit, which at 1 keeps bridged containers out").
			WithRemedy("run nodeagent on the host")
	} else if err == nil && response.StatusCode != http.StatusOK {
		failure = problem.New("the token request got %s", response.Status).WithRemedy("check that HttpEndpoint is enabled in the instance's metadata options")
	}
	w.failure.Store(&failure)
	return response, err
}

func (m *Metadata) explain(err error) error {
	if failure := m.transport.failure.Load(); failure != nil && *failure != nil {
		return *failure
	}
	return err
}

func (m *Metadata) Document(ctx context.Context) (imds.InstanceIdentityDocument, error) {
	output, err := m.client.GetInstanceIdentityDocument(ctx, nil)
	if err != nil {
		return imds.InstanceIdentityDocument{}, m.explain(err)
	}
	return output.InstanceIdentityDocument, nil
}

// Get returns an item below meta-data/. An item that does not exist is no error.
func (m *Metadata) Get(ctx context.Context, path string) (value string, found bool, err error) {
	output, err := m.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) && response.HTTPStatusCode() == http.StatusNotFound {
		return "", false, nil
	} else if err != nil {
		return "", false, m.explain(err)
	}
	defer output.Content.Close()
	body, err := io.ReadAll(output.Content)
	return string(body), err == nil, err
}
