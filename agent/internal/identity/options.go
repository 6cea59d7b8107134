package identity

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

// Options are the instance's metadata options.
type Options struct {
	HopLimit       int
	TokensRequired bool
}

// ErrNotListed means that EC2 does not know the instance yet.
var ErrNotListed = errors.New("ec2:DescribeInstances does not list this instance yet")

// ReadOptions makes one attempt.
func ReadOptions(ctx context.Context, client *ec2.Client, instance string) (Options, error) {
	output, err := client.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{instance}})
	if awserr.Code(err) == "InvalidInstanceID.NotFound" {
		return Options{}, ErrNotListed
	} else if err != nil {
		return Options{}, awserr.Explain(err)
	}
	for _, reservation := range output.Reservations {
		for _, found := range reservation.Instances {
			if options := found.MetadataOptions; options != nil {
				return Options{int(aws.ToInt32(options.HttpPutResponseHopLimit)), options.HttpTokens == types.HttpTokensStateRequired}, nil
			}
		}
	}
	return Options{}, ErrNotListed
}

// CheckHopLimit returns an error if containers more than most hops away can reach the role.
func (o Options) CheckHopLimit(most int) error {
	if o.HopLimit > most {
		return problem.New("the metadata hop limit is %d, above imds.max_hop_limit, so containers can take this instance's role", o.HopLimit).
			WithRemedy("set HttpPutResponseHopLimit=%d in the launch template", most)
	}
	return nil
}

// CheckTokens returns an error if IMDSv1 is open.
func (o Options) CheckTokens() error {
	if !o.TokensRequired {
		return problem.New("metadata tokens are optional, so IMDSv1 is open").WithRemedy("set HttpTokens=required in the launch template")
	}
	return nil
}
