//go:build vm

package vm

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"nodeagent/packaging"
)

const (
	dist         = "../../dist/"
	nativeBinary = dist + "nodeagent-linux-" + runtime.GOARCH
)

var architectures = []struct {
	name, rpmName string
	machine       elf.Machine
}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}}

func TestSums(t *testing.T) {
	want := map[string]string{}
	for platform := range strings.FieldsSeq(os.Getenv("OTHER_PLATFORMS")) {
		want["nodeagent-"+platform] = sum(readFile(t, dist+"nodeagent-"+platform))
	}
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

func TestRPM(t *testing.T) {
	for _, arch := range architectures {
		query := func(format string) string {
			return onHost(t, "rpm", "--dbpath", t.TempDir(), "--query", "--queryformat", format, "--package", dist+"nodeagent_"+arch.name+".rpm")
		}
		want := []string{
			"/etc/nodeagent drwxr-xr-x root ",
			"/usr/bin/nodeagent -rwxr-xr-x root " + publishedSums(t)["nodeagent-linux-"+arch.name],
			"/usr/share/nodeagent drwxr-xr-x root ",
			"/usr/share/nodeagent/alerts.yml -rw-r--r-- root " + sum(readFile(t, "../prometheus/alerts.yml")),
			"/usr/share/nodeagent/config.example.yaml -rw-r--r-- root " + sum(readFile(t, "../config.example.yaml")),
			"/usr/share/nodeagent/require-volumes.conf -rw-r--r-- root " + sum(readFile(t, "../userdata/require-volumes.conf")),
		}
		for path, shell := range map[string]string{
			"bash-completion/completions/nodeagent": "bash", "fish/vendor_completions.d/nodeagent.fish": "fish", "zsh/site-functions/_nodeagent": "zsh",
		} {
			want = append(want, "/usr/share/"+path+" -rw-r--r-- root "+sum(onHost(t, nativeBinary, "completion", shell)))
		}
		pages, err := filepath.Glob("../../bin/share/man/*")
		must(t, err)
		for _, page := range pages {
			want = append(want, "/usr/share/man/man1/"+filepath.Base(page)+" -rw-r--r-- root "+sum(readFile(t, page)))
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
		expectText(t, "what the rpm recommends", query("[%{RECOMMENDNAME}]"), "^mdadm$")
	}
}

func TestDeb(t *testing.T) {
	const deb = dist + "nodeagent_amd64.deb"
	root := t.TempDir()
	onHost(t, "dpkg-deb", "--extract", deb, root)
	expectText(t, "what the deb recommends", onHost(t, "dpkg-deb", "--field", deb, "Recommends"), "^mdadm\n")
	expectText(t, "a man page", onHost(t, "man", "--manpath", root+"/usr/share/man", "nodeagent-attach"), "--dry-run")
	expectText(t, "bash's completion", onHost(t, "bash", "-ec", `source "$0"; complete -p nodeagent`, root+"/usr/share/bash-completion/completions/nodeagent"), "nodeagent")
	// needrestart's config is Perl, and maps patterns to whether a unit may be restarted.
	const spared = `do shift or $@ and die $@; while (($p, $restart) = each %{$nrconf{override_rc}}) { print join " ", grep { /$p/ && !$restart } @ARGV }`
	args := append([]string{"-e", spared, root + "/etc/needrestart/conf.d/nodeagent.conf", "db.service"}, strings.Fields(allUnits)...)
	expectText(t, "the units that needrestart spares", onHost(t, "perl", args...), "^"+allUnits+"$")
}

func TestExampleConfigIsValid(t *testing.T) {
	expectText(t, "validate", onHost(t, nativeBinary, "validate", "--config", "../config.example.yaml"), "is valid")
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
