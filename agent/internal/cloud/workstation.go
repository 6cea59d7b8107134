package cloud

import (
	"context"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// ForWorkstation finds the region and the credentials as the AWS CLI does.
func ForWorkstation(ctx context.Context) (*Clients, error) {
	metadata, err := NewMetadata()
	if err != nil {
		return nil, err
	}
	clients, err := New(ctx, metadata, Place{})
	if err != nil {
		return nil, err
	}
	if clients.Config.Region == "" {
		return nil, problem.Invalid("no AWS region is set").WithRemedy("set AWS_REGION, or use a profile that has one")
	}
	if _, err := clients.Config.Credentials.Retrieve(ctx); err != nil {
		return nil, problem.New("no AWS credentials: %w", err).WithRemedy("set AWS_PROFILE or log in, as for the AWS CLI")
	}
	return clients, nil
}

// RetryOnWorkstation turns an error that may pass into poll.Pending. Unlike a node's, a workstation's
// expired credentials do not renew themselves.
func RetryOnWorkstation(err error) error {
	if awserr.Transient(err) && !awserr.Expired(err) {
		return poll.Pending("AWS (%v)", err)
	}
	return err
}
