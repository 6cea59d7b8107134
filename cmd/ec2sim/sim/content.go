package sim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"unicode/utf8"
)

// contentActions are where a file can come from, besides Parameter Store.
var contentActions = map[string]action{
	"GetObject":      {(*Cloud).getObject, (*Cloud).namedObject},
	"GetSecretValue": {(*Cloud).getSecretValue, (*Cloud).namedSecret},
}

func (c *Cloud) namedObject(r request) []resource { return []resource{{arn: "arn:aws:s3:::" + r.path}} }

// getObject admits that a key is missing only to a caller who may list the bucket.
func (c *Cloud) getObject(r request) (any, *Fault) {
	if object, ok := c.Objects[r.path]; ok {
		return object, nil
	}
	bucket, _, _ := strings.Cut(r.path, "/")
	return nil, cmp.Or(r.authorise("s3:ListBucket", resource{arn: "arn:aws:s3:::" + bucket}),
		&Fault{Code: "NoSuchKey", Message: "The specified key does not exist.", Status: http.StatusNotFound})
}

type secretRequest struct {
	Name, SecretID string
	WithDecryption bool
}

func (r request) secret() (s secretRequest) {
	_ = json.Unmarshal(r.body, &s) // a bad request names nothing that exists
	return s
}

// lookUp finds a secret that is stored under the ARN that was asked for, or under its name.
func lookUp(secrets map[string]string, asked, name string) (value string, found bool) {
	if value, found = secrets[asked]; !found {
		value, found = secrets[name]
	}
	return value, found
}

// secretSuffix stands for the six random characters that end a secret's ARN.
const secretSuffix = "-AbCdEf"

func (r request) secretName() string {
	id := r.secret().SecretID
	if name, isARN := strings.CutPrefix(id, arn("secretsmanager", "secret:")); isARN {
		return strings.TrimSuffix(name, secretSuffix)
	}
	return id
}

func (c *Cloud) namedSecret(r request) []resource {
	if name := r.secretName(); strings.HasPrefix(name, "arn:") {
		return []resource{{arn: name}}
	}
	return []resource{{arn: arn("secretsmanager", "secret:"+r.secretName()+secretSuffix)}}
}

func (c *Cloud) getSecretValue(r request) (any, *Fault) {
	switch value, found := lookUp(c.Secrets, r.secret().SecretID, r.secretName()); {
	case !found:
		return nil, fault("ResourceNotFoundException", "Secrets Manager can't find the specified secret.")
	case utf8.ValidString(value):
		return struct{ SecretString string }{value}, nil
	default:
		return struct{ SecretBinary []byte }{[]byte(value)}, nil
	}
}
