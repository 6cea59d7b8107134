package act

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

// keptVersions is how many versions of a parameter AWS keeps.
const keptVersions = 100

// The kinds of lockValue.
const (
	claim = "claim"
	hold  = "hold"
	free  = "free"
)

// A lockValue is one version of the lock's parameter. It is stored data.
type lockValue struct {
	Run  string `json:"run"`
	Who  string `json:"who"`
	What string `json:"what"`
	Kind string `json:"kind"`
	// Counter makes each value differ, since an equal one may get no version.
	Counter int `json:"counter"`
	// After is the last version that the writer had taken account of.
	After  int64 `json:"after"`
	Forced bool  `json:"forced,omitempty"`
}

// claims reports whether the value, at a version, is a valid claim.
func (v lockValue) claims(version int64) bool {
	return v.Kind == claim && (v.Forced || v.After+1 == version)
}

// settles reports whether nothing came between the value and what its writer knew, so that no earlier version matters.
func (v lockValue) settles(version int64) bool {
	return v.Run != "" && (v.After+1 == version || v.claims(version))
}

// A lockLog reads a parameter's versions as a log. Parameter Store has no compare-and-swap, and a write that
// loses still replaces the value.
type lockLog struct {
	client Parameters
	name   string
	values map[int64]lockValue
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// Two names that are escaped alike only share a lock.
func newLockLog(client Parameters, cluster string) lockLog {
	escaped := unsafeInName.ReplaceAllStringFunc(cluster, func(text string) string { return fmt.Sprintf("_%x", text) })
	return lockLog{client, "/nodeagent/lock/" + escaped, map[int64]lockValue{}}
}

// lockState is what the log comes to. A holder with no Run means that the lock is free.
type lockState struct {
	holder lockValue
	// written is the version of the holder's last write.
	latest, written int64
}

// read replays the log from the last value that settles it. A forced claim needs none of that.
func (l lockLog) read(ctx context.Context, force bool) (state lockState, err error) {
	newest, latest, err := l.get(ctx, l.name)
	switch state.latest = latest; {
	case awserr.Code(err) == "ParameterNotFound":
		return state, nil
	case err != nil:
		return state, err
	case newest.Run == "" && !force:
		return state, problem.Invalid("the lock %s has a value that nodeagent did not write", l.name).
			WithRemedy("make sure that nothing else uses that parameter, and pass --force-unlock to overwrite it")
	case force:
		state.holder = newest
		if !newest.settles(latest) || newest.Kind == free {
			state.holder = lockValue{}
		}
		return state, nil
	}
	if l.values[latest] != newest {
		delete(l.values, latest-1) // it may have been deleted, and begun again
	}
	l.values[latest] = newest
	log := []lockValue{newest}
	for version := latest; !log[0].settles(version) && version > max(1, latest-keptVersions+1); version-- {
		earlier, err := l.value(ctx, version-1)
		if err != nil {
			return state, err
		}
		log = slices.Insert(log, 0, earlier)
	}
	settled := false
	for i, value := range log {
		version := latest - int64(len(log)-1-i)
		settled = settled || value.settles(version)
		// Where the log is too short to tell, whoever writes as a holder counts as one.
		if value.settles(version) || value.Kind != claim && value.Run != "" && (value.Run == state.holder.Run || !settled) {
			if state.holder, state.written = value, version; value.Kind == free {
				state.holder = lockValue{}
			}
		}
	}
	return state, nil
}

func (l lockLog) value(ctx context.Context, version int64) (value lockValue, err error) {
	value, known := l.values[version]
	if !known {
		if value, _, err = l.get(ctx, fmt.Sprintf("%s:%d", l.name, version)); err == nil {
			l.values[version] = value
		}
	}
	return value, err
}

// get gives a value with no Run for one that nodeagent did not write.
func (l lockLog) get(ctx context.Context, name string) (value lockValue, version int64, err error) {
	output, err := l.client.GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if err != nil {
		return value, 0, awserr.Explain(err)
	}
	if json.Unmarshal([]byte(aws.ToString(output.Parameter.Value)), &value) != nil || !slices.Contains([]string{claim, hold, free}, value.Kind) {
		value = lockValue{}
	}
	return value, output.Parameter.Version, nil
}

func (l lockLog) write(ctx context.Context, value *lockValue, kind string) (version int64, err error) {
	value.Kind, value.Counter = kind, value.Counter+1
	text, _ := json.Marshal(value) // it has only strings and numbers
	// The account's default tier may be billed, and a value cannot hold "{{".
	output, err := l.client.PutParameter(ctx, &ssm.PutParameterInput{
		Name: &l.name, Value: new(strings.ReplaceAll(string(text), "{{", "{ {")), Type: types.ParameterTypeString, Tier: types.ParameterTierStandard, Overwrite: new(true),
	})
	if err != nil {
		return 0, awserr.Explain(err)
	}
	return output.Version, nil
}
