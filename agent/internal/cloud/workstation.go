package cloud

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"golang.org/x/term"

	"nodeagent/internal/problem"
)

// ForWorkstation finds the region and the credentials in the SDK's usual places. Either name may be empty.
func ForWorkstation(ctx context.Context, region, profile string) (*Clients, error) {
	metadata, err := NewMetadata()
	if err != nil {
		return nil, err
	}
	clients, err := New(ctx, metadata, Place{Region: region}, config.WithSharedConfigProfile(profile),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			// The SDK's 15 minutes would ask again in the middle of most rolls.
			o.Duration, o.TokenProvider = cmp.Or(o.Duration, time.Hour), askForMFACode
		}))
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok {
		return nil, problem.Invalid("there is no AWS profile %q", missing.Profile).WithRemedy("`aws configure list-profiles` lists them")
	} else if err != nil {
		return nil, err
	}
	if clients.Config.Region == "" {
		return nil, problem.Invalid("no AWS region is set").WithRemedy("pass --region, set AWS_REGION, or use a profile that has one")
	}
	_, err = clients.Config.Credentials.Retrieve(ctx)
	if own, ok := errors.AsType[*problem.Error](err); ok {
		return nil, own
	} else if err != nil {
		return nil, problem.New("no AWS credentials: %w", err).WithRemedy("pass --profile, set AWS_PROFILE, or log in, as for the AWS CLI")
	}
	return clients, nil
}

func askForMFACode() (string, error) {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return "", problem.Invalid("the AWS profile needs an MFA code, and there is no terminal to ask on").
			WithRemedy("run this in a terminal, or first run `eval \"$(aws configure export-credentials --format env)\"` and leave the profile out")
	}
	fmt.Fprint(os.Stderr, "MFA code for the AWS profile: ")
	line, err := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.TrimSpace(line), err
}
