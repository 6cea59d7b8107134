//go:build terraform

package terraform

import (
	"encoding/json"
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
	URL     string            `json:"url,omitempty"`
	Address string            `json:"address,omitempty"`
	Surge   bool              `json:"surge,omitempty"`
	Peer    string            `json:"peer,omitempty"`
	Prepare string            `json:"prepare,omitempty"`
	DNS     dnsInput          `json:"dns,omitzero"`
	Root    *rootInput        `json:"root,omitempty"`
	Topic   string            `json:"topic,omitempty"`
	Backup  json.RawMessage   `json:"backup,omitempty"`
}

type dnsInput struct {
	Zone string `json:"zone_id"`
	Name string `json:"name"`
}

type rootInput struct {
	Encrypted bool   `json:"encrypted"`
	Key       string `json:"kms_key_arn"`
}

type content struct {
	Path    string `json:"path,omitempty"`
	Content string `json:"content,omitempty"`
	Source  string `json:"source,omitempty"`
	Prepare string `json:"prepare,omitempty"`
	Refresh string `json:"refresh,omitempty"`
}

type volumeInput struct {
	Name   string `json:"name"`
	Device string `json:"device"`
	Size   int    `json:"size"`
	Key    string `json:"kms_key_arn,omitempty"`
}

// expectProblems expects one error or warning for each phrase, and no other.
func expectProblems(t *testing.T, res result, phrases ...string) {
	t.Helper()
	rest := slices.Clone(res.problems)
	for _, phrase := range phrases {
		severity := "error"
		text, warning := strings.CutPrefix(phrase, "warning: ")
		if warning {
			severity = "warning"
		}
		i := slices.IndexFunc(rest, func(p string) bool { return strings.HasPrefix(p, severity) && strings.Contains(p, text) })
		if i < 0 {
			t.Errorf("no %s says %q", severity, text)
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
			"large":     {Node: "large", Hooks: content{Content: strings.Repeat("é", 8000)}},
			"fits":      {Node: "fits", Hooks: content{Content: strings.Repeat("e", 13500)}},
			"surge":     {Surge: true, Address: "10.0.1.10"},
			"label":     {Node: "a.b", DNS: dnsInput{"Z1", "db-{node_id}.example.internal"}},
			"twins":     {Node: "a", Peer: "A", DNS: dnsInput{"Z1", "db-{node_id}.example.internal"}},
			"twice":     {Prepare: "true", Hooks: content{Prepare: "false"}},
			"presigned": {URL: "https://agents.example.com/nodeagent?X-Amz-Expires=60&X-Amz-Signature=00"},
		}
		expectProblems(t, r.try(t, "plan"), badDefaultTag, `tag keys [".","..","_index","a/b","é"]`, "userdata of node large",
			"only one can have its private_ip", "a.b is not a DNS label", "share a DNS name", "share a DNS name",
			"Both prepare and hooks.prepare", "warning: presigned URL")
	})

	t.Run("bad variables", func(t *testing.T) {
		r.Cases = map[string]refusal{
			"id":      {Node: "0/1"},
			"sum":     {SHA256: agentSHA256 + "  nodeagent"},
			"hooks":   {Hooks: content{Source: "https://example.com/hooks.sh"}},
			"file":    {Files: []content{{Path: "/etc/nothing"}}},
			"slot":    {Volumes: []volumeInput{{"a", "/dev/sdf", 1, ""}, {"b", "/dev/xvdf", 1, ""}}},
			"device":  {Volumes: []volumeInput{{"a", "/dev/nvme1n1", 1, ""}}},
			"key":     {Volumes: []volumeInput{{"a", "/dev/sdf", 1, "alias/data"}}},
			"bucket":  {URL: "s3://agents/"},
			"zone":    {DNS: dnsInput{"/hostedzone/Z1", "db.example.internal"}},
			"name":    {DNS: dnsInput{"Z1", "{tag:rack}.example.internal"}},
			"root":    {Root: &rootInput{Key: "alias/root"}},
			"topic":   {Topic: "oncall"},
			"refresh": {Files: []content{{Path: "/etc/a", Content: "a", Refresh: "5m"}}},
			"at":      {Backup: json.RawMessage(`{"at": "3am"}`)},
			"keep":    {Backup: json.RawMessage(`{"keep_daily": 0}`)},
			"region":  {Backup: json.RawMessage(`{"copy": {"region": "us-west-2a"}}`)},
		}
		expectProblems(t, r.try(t, "plan"), badDefaultTag, "Node ids and volume names", "not a SHA-256", "hook script has one origin",
			"file has one origin", "share a name, a device or a mount", "not an attachment name", "key's own ARN",
			"names no object", "not a hosted zone's id", "no other placeholder", "has a key but is not encrypted",
			"standard SNS topic", "need a source", "not a time of day", "whole number above 0", "is not a region")
	})
}
