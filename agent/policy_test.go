package agent

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nodeagent/agent/config"
)

func TestPolicyKeepsUsersTextLiteral(t *testing.T) {
	cfg, err := config.Parse("test", strings.NewReader(`
node_id: "0*"
volumes: [{device: /dev/sdf, tags: {Name: "a?-${b}-{node_id}-{tag:rack}"}}]
hooks: {script: "s3://bucket/*/{node_ip}.sh"}`))
	if err != nil {
		t.Fatal(err)
	}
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
