package sim

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

var parameterActions = map[string]action{
	"GetParameter": {(*Cloud).getParameter, (*Cloud).namedParameter},
	"PutParameter": {(*Cloud).putParameter, (*Cloud).namedParameter},
}

// keptVersions is how many versions of a parameter can be read.
const keptVersions = 100

var parameterName = regexp.MustCompile(`^[A-Za-z0-9_./-]+$`)

type parameterRequest struct {
	Name, Value, Type         string
	WithDecryption, Overwrite bool
}

type parameterJSON struct {
	Name, Type, Value string
	Version           int
}

type parameterReply struct{ Parameter parameterJSON }

type versionReply struct{ Version int }

func (r request) parameter() (p parameterRequest) {
	_ = json.Unmarshal(r.body, &p) // a bad request names nothing that exists
	return p
}

func (c *Cloud) namedParameter(r request) []resource {
	name := r.parameter().Name
	if !strings.HasPrefix(name, "arn:") {
		name, _, _ = strings.Cut(name, ":")
		name = arn("ssm", "parameter/"+strings.TrimPrefix(name, "/"))
	}
	return []resource{{arn: name}}
}

// getParameter treats a parameter that PutParameter did not write as a SecureString.
func (c *Cloud) getParameter(r request) (any, *Fault) { return c.readParameter(r.parameter()) }

func (c *Cloud) readParameter(asked parameterRequest) (any, *Fault) {
	name, selector, _ := strings.Cut(asked.Name, ":")
	if versions := c.versions[name]; len(versions) > 0 {
		version, err := strconv.Atoi(selector)
		if err != nil {
			version = len(versions)
		}
		if version > len(versions) || version <= max(0, len(versions)-keptVersions) {
			return nil, &Fault{Code: "ParameterVersionNotFound"}
		}
		return parameterReply{parameterJSON{name, "String", versions[version-1], version}}, nil
	}
	value, found := lookUp(c.Parameters, asked.Name, strings.TrimPrefix(asked.Name, arn("ssm", "parameter")))
	if !found {
		return nil, &Fault{Code: "ParameterNotFound"}
	}
	if !asked.WithDecryption {
		value = "ciphertext"
	}
	return parameterReply{parameterJSON{asked.Name, "SecureString", value, 1}}, nil
}

func (c *Cloud) putParameter(r request) (any, *Fault) { return c.writeParameter(r.parameter()) }

// writeParameter gives a value that is the same as the last no new version. AWS does not say whether it does.
func (c *Cloud) writeParameter(p parameterRequest) (any, *Fault) {
	versions := c.versions[p.Name]
	switch {
	case len(versions) == 0 && (p.Type == "" || !parameterName.MatchString(p.Name)), strings.Contains(p.Value, "{{"):
		return nil, fault("ValidationException", "The name, the type or the value is not valid.")
	case len(versions) > 0 && !p.Overwrite:
		return nil, &Fault{Code: "ParameterAlreadyExists"}
	case len(versions) == 0 || versions[len(versions)-1] != p.Value:
		c.versions[p.Name] = append(versions, p.Value)
	}
	return versionReply{len(c.versions[p.Name])}, nil
}

// PutParameter adds a version, as another tool would.
func (c *Cloud) PutParameter(name, value string) {
	c.With(func() { c.versions[name] = append(c.versions[name], value) })
}

// ParameterVersions returns every value that was written, the oldest first.
func (c *Cloud) ParameterVersions(name string) (values []string) {
	c.With(func() { values = c.versions[name] })
	return values
}
