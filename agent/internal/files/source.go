package files

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	parameterScheme = "ssm://"
	secretScheme    = "secretsmanager://"
)

// fetch hands a file's content to use, again from the start if a transfer breaks.
func fetch(ctx context.Context, n node.Node, f config.File, use func(io.Reader) error) error {
	if f.Source == "" {
		return use(strings.NewReader(f.Content))
	}
	if bucket, key, ok := config.S3Location(f.Source); ok {
		return n.AWS.Download(ctx, n.Wait, bucket, key, use)
	}
	return n.Wait.Until(ctx, poll.API, func() error {
		value, err := getSecret(ctx, n, f.Source)
		switch code := awserr.Code(err); {
		case err == nil:
			return use(bytes.NewReader(value))
		case awserr.Transient(err):
			return poll.Pending("%s (%v)", f.Source, err)
		case slices.Contains([]string{"ParameterNotFound", "ParameterVersionNotFound", "ResourceNotFoundException"}, code):
			return problem.New("%s does not exist: %w", f.Source, err).WithRemedy("create it in %s, or correct the name", n.Region)
		case code == "DecryptionFailure" || code == "InvalidKeyId":
			return problem.New("%s: %w", f.Source, err).WithRemedy("allow the role kms:Decrypt on its key")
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

// versionSuffix picks a parameter's version or label, and is no part of its ARN.
var versionSuffix = regexp.MustCompile(`:[\w.-]+$`)

func policy(s iam.Scope) (statements []iam.Statement) {
	for _, f := range s.Config.Files {
		statements = append(statements, ReadStatement(s, f.Source))
	}
	return statements
}

// ReadStatement allows fetching a source. For anything else it allows nothing.
func ReadStatement(s iam.Scope, source string) iam.Statement {
	if bucket, key, ok := config.S3Location(source); ok {
		return iam.Statement{Sid: "ReadObjects", Action: []string{"s3:GetObject"}, Resource: []string{s.ARN("s3:::" + s.Pattern(bucket+"/"+key))}}
	}
	if name, ok := strings.CutPrefix(source, parameterScheme); ok {
		resource := versionSuffix.ReplaceAllString(s.Pattern(name), "")
		if !strings.HasPrefix(name, "arn:") {
			resource = s.ARN("ssm:*:*:parameter/" + strings.TrimPrefix(resource, "/"))
		}
		return iam.Statement{Sid: "ReadParameters", Action: []string{"ssm:GetParameter"}, Resource: []string{resource}}
	}
	if name, ok := strings.CutPrefix(source, secretScheme); ok {
		// A secret's ARN ends in six random characters.
		resource := s.ARN("secretsmanager:*:*:secret:" + s.Pattern(name) + "-??????")
		if strings.HasPrefix(name, "arn:") {
			resource = s.Pattern(name)
		}
		return iam.Statement{Sid: "ReadSecrets", Action: []string{"secretsmanager:GetSecretValue"}, Resource: []string{resource}}
	}
	return iam.Statement{}
}
