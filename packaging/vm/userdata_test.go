//go:build vm

package vm

import (
	"regexp"
	"strings"
	"testing"
)

// swap replaces the one match of a pattern's group.
func swap(t *testing.T, text, pattern, with string) string {
	t.Helper()
	matches := regexp.MustCompile(pattern).FindAllStringSubmatchIndex(text, -1)
	if len(matches) != 1 {
		t.Fatalf("the example has %d matches of %s, want 1; bring this test up to date with it", len(matches), pattern)
	}
	return text[:matches[0][2]] + with + text[matches[0][3]:]
}

// example reads a shipped example, and points it at a file in dist/.
func example(t *testing.T, name, artifact string) string {
	text := swap(t, readFile(t, "../userdata/"+name), `(?m)^ *url='(.*)'$`, "http://"+serverAddress+"/dist/"+artifact)
	return swap(t, text, `(?m)^ *sha256='(.*)'$`, publishedSums(t)[artifact])
}

func shellUserdata(t *testing.T) string {
	text := example(t, "userdata.sh", "nodeagent-linux-amd64")
	text = swap(t, text, `(?s)<<'END_OF_CONFIG'\n(.*)END_OF_CONFIG\n`, readFile(t, "testdata/config.yaml"))
	return swap(t, text, `(?s)<<'END_OF_HOOKS'\n(.*)END_OF_HOOKS\n`, readFile(t, "testdata/hooks.sh"))
}

func cloudConfig(t *testing.T, moreConfig string) string {
	const indent = "      "
	text := example(t, "cloud-config.yaml", "nodeagent_amd64.deb")
	for name, more := range map[string]string{"config.yaml": moreConfig, "hooks.sh": ""} {
		content := indent + strings.ReplaceAll(readFile(t, "testdata/"+name)+more, "\n", "\n"+indent) + "\n"
		text = swap(t, text, `- path: /etc/nodeagent/`+name+`\n.*\n *content: \|\n((?:`+indent+`.*\n|\n)+)`, content)
	}
	return text
}
