package agent

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nodeagent/agent/config"
)

func TestPolicyKeepsUsersTextLiteral(t *testing.T) {
	cfg := parseConfig(t, `
node_id: "0*"
volumes: [{device: /dev/sdf, tags: {Name: "a?-${b}-{node_id}-{tag:rack}"}}]
hooks: {script: "s3://bucket/*/{node_ip}.sh"}`)
	got := map[string]Statement{}
	for _, statement := range LeastPolicy(cfg).Statement {
		got[statement.Sid] = statement
	}
	if diff := cmp.Diff(&Condition{StringLike: map[string]string{"aws:ResourceTag/Name": "a${?}-${$}{b}-0${*}-*"}}, got["AttachTaggedVolume0"].Condition); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"arn:aws:s3:::bucket/${*}/*.sh"}, got["ReadObjects"].Resource); diff != "" {
		t.Error(diff)
	}
}

func parseConfig(t *testing.T, text string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("test", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestPolicyKeepsAnUnknownNodeIDToOneWord(t *testing.T) {
	for text, want := range map[string]string{
		"kafka-{node_id}":            `{"StringLike":{"aws:ResourceTag/Name":"kafka-*"},"StringNotLike":{"aws:ResourceTag/Name":["*-*-*"]}}`,
		"kafka{node_id}":             `{"StringLike":{"aws:ResourceTag/Name":"kafka*"},"StringNotLike":{"aws:ResourceTag/Name":["*-*"]}}`,
		"my-db/{node_id}/data":       `{"StringLike":{"aws:ResourceTag/Name":"my-db/*/data"},"StringNotLike":{"aws:ResourceTag/Name":["*/*/*/*"]}}`,
		"{node_id}.db":               `{"StringLike":{"aws:ResourceTag/Name":"*.db"},"StringNotLike":{"aws:ResourceTag/Name":["*.*.*"]}}`,
		"{node_id}":                  `{"StringLike":{"aws:ResourceTag/Name":"*"}}`,
		"kafka-{tag:zone}-{node_id}": `{"StringLike":{"aws:ResourceTag/Name":"kafka-*-*"}}`,
	} {
		policy, warnings := leastPolicy(parseConfig(t, fmt.Sprintf("volumes: [{device: /dev/sdf, tags: {Name: %q}}]", text)), "", nil)
		var got []byte
		for _, statement := range policy.Statement {
			if statement.Sid == "AttachTaggedVolume0" {
				got, _ = json.Marshal(statement.Condition)
			}
		}
		if string(got) != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
		if len(warnings) != 2 || !strings.Contains(warnings[0], text) || !strings.Contains(warnings[1], "set lifecycle.group") {
			t.Errorf("%s gives the warnings %q", text, warnings)
		}
	}
}

func TestPolicyWarnsWhenItCannotFit(t *testing.T) {
	text := "files:\n"
	for i := range 100 {
		text += fmt.Sprintf("  - {path: /etc/%d, source: 'ssm:///a/rather/long/name/of/a/parameter/%[1]d'}\n", i)
	}
	if _, warnings := leastPolicy(parseConfig(t, text), "", nil); len(warnings) != 1 || !strings.Contains(warnings[0], "6144") {
		t.Errorf("got the warnings %q", warnings)
	}
}
