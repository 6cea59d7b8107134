//go:build vm

package vm

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nodeagent/packaging"
)

const dist = "../../dist/"

var architectures = []struct {
	name, rpmName string
	machine       elf.Machine
}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}}

func TestSums(t *testing.T) {
	want := map[string]string{}
	for _, arch := range architectures {
		for _, name := range []string{"nodeagent-linux-" + arch.name, "nodeagent_" + arch.name + ".deb", "nodeagent_" + arch.name + ".rpm"} {
			want[name] = sum(readFile(t, dist+name))
		}
	}
	if diff := cmp.Diff(want, publishedSums(t)); diff != "" {
		t.Errorf("SHA256SUMS (-want +got):\n%s", diff)
	}
}

func TestBinariesAreStatic(t *testing.T) {
	for _, arch := range architectures {
		binary, err := elf.Open(dist + "nodeagent-linux-" + arch.name)
		must(t, err)
		defer binary.Close()
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != arch.machine || dynamic {
			t.Errorf("the %s binary is for %s, and needs a loader: %t", arch.name, binary.Machine, dynamic)
		}
	}
}

func TestLintian(t *testing.T) {
	for _, arch := range architectures {
		onHost(t, "lintian", "--allow-root", "--fail-on", "error", dist+"nodeagent_"+arch.name+".deb")
	}
}

// No guest installs the rpm, so it is compared with what the guests do install.
func TestRPM(t *testing.T) {
	for _, arch := range architectures {
		query := func(format string) string {
			return onHost(t, "rpm", "--dbpath", t.TempDir(), "--query", "--queryformat", format, "--package", dist+"nodeagent_"+arch.name+".rpm")
		}
		want := []string{
			"/etc/nodeagent drwxr-xr-x root ",
			"/usr/bin/nodeagent -rwxr-xr-x root " + publishedSums(t)["nodeagent-linux-"+arch.name],
			"/usr/share/nodeagent drwxr-xr-x root ",
			"/usr/share/nodeagent/config.example.yaml -rw-r--r-- root " + sum(readFile(t, "../config.example.yaml")),
			"/usr/share/nodeagent/require-volumes.conf -rw-r--r-- root " + sum(readFile(t, "../userdata/require-volumes.conf")),
		}
		for name, unit := range packaging.Units() {
			want = append(want, "/usr/lib/systemd/system/"+name+" -rw-r--r-- root "+sum(string(unit)))
		}
		slices.Sort(want)
		if diff := cmp.Diff(strings.Join(want, "\n")+"\n", query(`[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEDIGESTS}\n]`)); diff != "" {
			t.Errorf("the %s rpm's files (-want +got):\n%s", arch.name, diff)
		}
		if diff := cmp.Diff(readFile(t, "../package/postinstall")+readFile(t, "../package/preremove"), query("%{POSTIN}%{PREUN}")); diff != "" {
			t.Errorf("the %s rpm's scripts (-want +got):\n%s", arch.name, diff)
		}
		expectText(t, "the rpm's architecture and needs", query("%{ARCH}:[ %{REQUIRENAME}]"), "^"+arch.rpmName+":.* e2fsprogs util-linux xfsprogs")
	}
}

func TestExampleConfigIsValid(t *testing.T) {
	expectText(t, "validate", onHost(t, dist+"nodeagent-linux-"+runtime.GOARCH, "validate", "--config", "../config.example.yaml"), "is valid")
}

func publishedSums(t *testing.T) map[string]string {
	sums := map[string]string{}
	for line := range strings.Lines(readFile(t, dist+"SHA256SUMS")) {
		digest, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		sums[name] = digest
	}
	return sums
}

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }
