//go:build terraform

package terraform

import (
	"regexp"
	"strings"
	"testing"
)

func withAgent(userdata, url, sum string) string {
	text := regexp.MustCompile(`url='.*'`).ReplaceAllLiteralString(userdata, "url='"+strings.ReplaceAll(url, "'", `'\''`)+"'")
	return regexp.MustCompile(`sha256='.*'`).ReplaceAllLiteralString(text, "sha256='"+sum+"'")
}

func TestUserdataExamples(t *testing.T) {
	for _, c := range []struct{ example, download, packageManager, installs string }{
		{"userdata.sh", "nodeagent", "apt-get", `install -m 0755 \S+ /usr/bin/nodeagent`},
		{"userdata.sh", "nodeagent.deb", "apt-get", `apt-get install -y \S+\.deb`},
		{"userdata.sh", "nodeagent.rpm", "yum", `yum install -y --setopt=install_weak_deps=1 \S+\.rpm`},
		{"cloud-config.yaml", "nodeagent.deb", "apt-get", `apt-get install -y \S+\.deb`},
		{"cloud-config.yaml", "nodeagent.rpm", "yum", `yum install -y --setopt=install_weak_deps=1 \S+\.rpm`},
	} {
		t.Run(c.example+" with "+c.download, func(t *testing.T) {
			example := read(t, "../userdata/"+c.example)
			url := serveAgent(t, c.download)
			with := func(url, sum string) string { return withAgent(example, url, sum) }

			m := newMachine(t, c.packageManager).bootValid(t, with(url, agentSHA256))
			if calls := read(t, m.path("calls")); !regexp.MustCompile(`(?m)^` + c.installs + `$`).MatchString(calls) {
				t.Errorf("the userdata ran:\n%swant %s", calls, c.installs)
			}

			console, err := newMachine(t, c.packageManager).boot(t, with(url, agentSHA256), "systemctl start nodeagent.service")
			if err == nil {
				t.Error("the agent failed, but the userdata did not")
			}
			if strings.Contains(console, hookOutput) {
				t.Errorf("a hook's output reached the console:\n%s", console)
			}

			for fault, userdata := range map[string]string{
				"a wrong SHA-256":   with(url, strings.Repeat("0", 64)),
				"a failed download": with(url+"-expired", agentSHA256),
			} {
				m := newMachine(t, c.packageManager)
				_, err := m.boot(t, userdata, "")
				if calls := read(t, m.path("calls")); err == nil || strings.Contains(calls, "install") {
					t.Errorf("after %s, the userdata ended with %v, having run:\n%s", fault, err, calls)
				}
			}
		})
	}
}
