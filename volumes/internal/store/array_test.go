package store

import (
	"errors"
	"testing"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/probe"
)

func TestJudge(t *testing.T) {
	var (
		zeros, noise = member{sample: probe.Sample{Zeros: true}}, member{sample: probe.Sample{Noise: true}}
		patchy, data = member{sample: probe.Sample{SomeNoise: true}}, member{sample: probe.Sample{SomeData: true}}
		ours         = member{signature: probe.Signature{Type: "linux_raid_member", UUID: "ours"}}
		theirs       = member{signature: probe.Signature{Type: "linux_raid_member", UUID: "theirs"}}
	)
	for name, c := range map[string]struct {
		seen array
		// want is empty for a refusal.
		want string
	}{
		"blank":                      {array{members: []member{zeros, noise}}, actionCreate},
		"ours, running":              {array{members: []member{ours, ours}, running: "md127"}, actionUse},
		"ours, stopped":              {array{members: []member{ours, ours}}, actionAssemble},
		"created, and never started": {array{members: []member{ours, ours}, creating: true}, actionAssemble},
		"half created":               {array{members: []member{ours, patchy}, creating: true}, actionCreate},
		"half created, then written": {array{members: []member{ours, data}, creating: true}, ""},
		"ours, with a disk wiped":    {array{members: []member{ours, zeros}}, ""},
		"not blank":                  {array{members: []member{zeros, patchy}}, ""},
		"another's, running":         {array{members: []member{theirs, theirs}, running: "md0", creating: true}, ""},
		"a filesystem":               {array{members: []member{zeros, {signature: probe.Signature{Type: "ext4"}}}, creating: true}, ""},
		"a partition table":          {array{members: []member{zeros, {signature: probe.Signature{Table: "gpt"}}}}, ""},
		"plain dm-crypt":             {array{members: []member{zeros, {sample: noise.sample, holders: []string{"dm-0"}}}}, ""},
	} {
		c.seen.uuid = "ours"
		if got, err := judge(c.seen); got != c.want || errors.Is(err, problem.ErrRefused) != (c.want == "") {
			t.Errorf("%s: got %q (%v), want %q", name, got, err, c.want)
		}
	}
}
