//go:build terraform

package terraform

import (
	"slices"
	"strings"
	"testing"
)

// A refusal is the inputs in which one use of the module differs from a plain one.
type refusal struct {
	Node    string            `json:"node,omitempty"`
	SHA256  string            `json:"sha256,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	Hooks   content           `json:"hooks,omitzero"`
	Files   []content         `json:"files,omitempty"`
	Volumes []volumeInput     `json:"volumes,omitempty"`
}

type content struct {
	Path    string `json:"path,omitempty"`
	Content string `json:"content,omitempty"`
	Source  string `json:"source,omitempty"`
}

type volumeInput struct {
	Name   string `json:"name"`
	Device string `json:"device"`
	Size   int    `json:"size"`
	Key    string `json:"kms_key_arn,omitempty"`
}

// expectProblems expects one error for each phrase, and no other.
func expectProblems(t *testing.T, res result, phrases ...string) {
	t.Helper()
	rest := slices.Clone(res.problems)
	for _, phrase := range phrases {
		i := slices.IndexFunc(rest, func(p string) bool { return strings.HasPrefix(p, "error") && strings.Contains(p, phrase) })
		if i < 0 {
			t.Errorf("no error says %q", phrase)
			continue
		}
		rest = slices.Delete(rest, i, i+1)
	}
	equal(t, "other problems", rest, nil)
}

func TestRefused(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "refused")
	const badDefaultTag = `tag keys ["Cost Centre"]`

	t.Run("what would stop a launch", func(t *testing.T) {
		r.Cases = map[string]refusal{
			"tags": {Tags: map[string]string{"a/b": "", "é": "", ".": "", "..": "", "_index": "", "Az09+-=.,_:@": "any / value"}},
			// Fewer than 16384 characters, but more bytes.
			"large": {Node: "large", Hooks: content{Content: strings.Repeat("é", 8000)}},
			"fits":  {Node: "fits", Hooks: content{Content: strings.Repeat("e", 13500)}},
		}
		expectProblems(t, r.try(t, "plan"), badDefaultTag, `tag keys [".","..","_index","a/b","é"]`, "userdata of node large")
	})

	t.Run("bad variables", func(t *testing.T) {
		r.Cases = map[string]refusal{
			"id":     {Node: "0/1"},
			"sum":    {SHA256: agentSHA256 + "  nodeagent"},
			"hooks":  {Hooks: content{Source: "https://example.com/hooks.sh"}},
			"file":   {Files: []content{{Path: "/etc/nothing"}}},
			"slot":   {Volumes: []volumeInput{{"a", "/dev/sdf", 1, ""}, {"b", "/dev/xvdf", 1, ""}}},
			"device": {Volumes: []volumeInput{{"a", "/dev/nvme1n1", 1, ""}}},
			"key":    {Volumes: []volumeInput{{"a", "/dev/sdf", 1, "alias/data"}}},
		}
		expectProblems(t, r.try(t, "plan"), badDefaultTag, "Node ids and volume names", "not a SHA-256", "hook script has one origin",
			"file has one origin", "share a name, a device or a mount", "not an attachment name", "key's own ARN")
	})
}
