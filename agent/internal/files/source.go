package files

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	parameterScheme = "ssm://"
	secretScheme    = "secretsmanager://"
	// maxValue is the most of a file that is held in memory. Only S3 has larger ones.
	maxValue = 1 << 20
)

// kmsDenial tells a key's denial from the read action's. Both services give them the same code.
var kmsDenial = regexp.MustCompile(`kms:Decrypt|Access to KMS|AWSKMS|Service: Kms|ciphertext refers to`)

// A fetcher asks for each source once, so that the files that share it get the same version.
type fetcher struct {
	node.Node
	values map[string][]byte
}

func newFetcher(n node.Node) fetcher { return fetcher{n, map[string][]byte{}} }

// read hands a file's content to use, again from the start if a transfer breaks.
func (s fetcher) read(ctx context.Context, f config.File, use func(io.Reader) error) error {
	if f.Source == "" {
		return use(strings.NewReader(f.Content))
	}
	if value, known := s.values[f.Source]; known {
		return pick(f, value, use)
	}
	return fetch(ctx, s.Node, f, func(body io.Reader) error {
		value, err := io.ReadAll(io.LimitReader(body, maxValue+1))
		switch {
		case err != nil:
			return err
		case len(value) <= maxValue:
			s.values[f.Source] = value
			return pick(f, value, use)
		case f.JSONKey != "":
			return problem.New("%s is over 1 MiB, which is the most that json_key reads", f.Source).WithRemedy("give the value an object of its own")
		}
		return use(io.MultiReader(bytes.NewReader(value), body))
	})
}

// pick applies json_key. It drops the JSON parser's errors, which quote the text.
func pick(f config.File, value []byte, use func(io.Reader) error) error {
	if f.JSONKey == "" {
		return use(bytes.NewReader(value))
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(bytes.TrimPrefix(value, []byte("\uFEFF")), &object) != nil {
		return problem.New("%s is not a JSON object, so it has no key %q", f.Source, f.JSONKey).WithRemedy("correct its value, or remove json_key")
	}
	raw, text := object[f.JSONKey], ""
	if raw == nil || string(raw) == "null" {
		return problem.New("the JSON in %s has no value for the top-level key %q", f.Source, f.JSONKey).WithRemedy("add one, or correct json_key")
	}
	if json.Unmarshal(raw, &text) != nil {
		text = string(raw) // it is not a string, and stays as it is written
	}
	return use(strings.NewReader(text))
}

func fetch(ctx context.Context, n node.Node, f config.File, use func(io.Reader) error) error {
	if bucket, key, ok := config.S3Location(f.Source); ok {
		return n.AWS.Download(ctx, n.Wait, bucket, key, use)
	}
	return n.Wait.Until(ctx, poll.API, func() error {
		value, err := getSecret(ctx, n, f.Source)
		answer, _ := errors.AsType[smithy.APIError](err)
		switch code := awserr.Code(err); {
		case err == nil:
			return use(bytes.NewReader(value))
		case awserr.Transient(err):
			return poll.Pending("%s (%v)", f.Source, err)
		case slices.Contains([]string{"ParameterNotFound", "ParameterVersionNotFound", "ResourceNotFoundException"}, code):
			return problem.New("%s does not exist: %w", f.Source, err).WithRemedy("create it in %s, or correct the name", n.Region)
		case code == "DecryptionFailure" || code == "InvalidKeyId" || awserr.Denied(err) && kmsDenial.MatchString(answer.ErrorMessage()):
			return problem.New("%s cannot be decrypted (%s: %s)", f.Source, code, answer.ErrorMessage()).
				WithRemedy("allow the role kms:Decrypt on its KMS key, in IAM and in the key's policy")
		}
		return problem.New("%s: %w", f.Source, err)
	})
}

func getSecret(ctx context.Context, n node.Node, source string) ([]byte, error) {
	if name, ok := strings.CutPrefix(source, parameterScheme); ok {
		output, err := ssm.NewFromConfig(settingsFor(n, name), func(o *ssm.Options) {
			n.AWS.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		}).GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: new(true)})
		if err != nil {
			return nil, awserr.Explain(err)
		} else if output.Parameter == nil {
			return nil, problem.New("the reply holds no parameter")
		}
		return []byte(aws.ToString(output.Parameter.Value)), nil
	}
	name := strings.TrimPrefix(source, secretScheme)
	output, err := secretsmanager.NewFromConfig(settingsFor(n, name), func(o *secretsmanager.Options) {
		n.AWS.PickEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	}).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &name})
	if err != nil {
		return nil, awserr.Explain(err)
	}
	return append(output.SecretBinary, aws.ToString(output.SecretString)...), nil
}

// settingsFor sends a call for an ARN to that ARN's region.
func settingsFor(n node.Node, name string) aws.Config {
	settings := n.AWS.Config
	if parts := strings.Split(name, ":"); len(parts) > 5 && parts[0] == "arn" && parts[3] != "" {
		settings.Region = parts[3]
	}
	return settings
}
