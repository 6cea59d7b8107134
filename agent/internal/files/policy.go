package files

import (
	"regexp"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/iam"
)

// secretReference starts a parameter that stands for a secret of Secrets Manager.
const secretReference = parameterScheme + "/aws/reference/secretsmanager/"

// versionSuffix picks a parameter's version or label, and is no part of its ARN.
var versionSuffix = regexp.MustCompile(`:[\w.-]+$`)

func policy(s iam.Scope) (statements []iam.Statement) {
	for _, f := range s.Config.Files {
		statements = append(statements, ReadStatement(s, f.Source))
		if name, ok := strings.CutPrefix(f.Source, secretReference); ok {
			if !strings.HasPrefix(name, "arn:") {
				name = versionSuffix.ReplaceAllString(name, "")
			}
			statements = append(statements, ReadStatement(s, secretScheme+name))
		}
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
		// IAM checks the full ARN, which ends in six random characters. One that seems to have them may not: db-master.
		resources := []string{s.Pattern(name), s.Pattern(name) + "-??????"}
		if !strings.HasPrefix(name, "arn:") {
			resources = []string{s.ARN("secretsmanager:*:*:secret:" + resources[1])}
		}
		return iam.Statement{Sid: "ReadSecrets", Action: []string{"secretsmanager:GetSecretValue"}, Resource: resources}
	}
	return iam.Statement{}
}
