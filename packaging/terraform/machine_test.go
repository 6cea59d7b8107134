//go:build terraform

package terraform

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"nodeagent/cmd/ec2sim/simtest"
)

const agentBytes = "stands in for the agent"

var agentSHA256 = fmt.Sprintf("%x", sha256.Sum256([]byte(agentBytes)))

// serveAgent returns a URL that is awkward in a shell, and whose every other request fails.
func serveAgent(t *testing.T, name string) string {
	t.Helper()
	const query = "version=a/b'$c&d=%s"
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%2 == 1 || r.URL.RawQuery != query {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, agentBytes)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/" + name + "?" + query
}

// A machine runs userdata in a private mount namespace with an /etc and a /run of its own. Its PATH
// holds a few harmless tools, and in place of the others, scripts that record their arguments.
type machine struct {
	dir string
	env []string
}

func newMachine(t *testing.T, packageManager string) machine {
	t.Helper()
	m := machine{dir: t.TempDir()}
	for _, dir := range []string{"bin", "etc", "run"} {
		check(t, os.Mkdir(m.path(dir), 0o755))
	}
	for _, tool := range []string{"bash", "sh", "cat", "curl", "cut", "date", "mkdir", "mktemp", "rm", "sha256sum"} {
		path, err := exec.LookPath(tool)
		check(t, err)
		// The file processes gets what /proc would show of each.
		m.addTool(t, tool, `{ echo "${0##*/} $*"; export -p; } >>"$HOME/processes"; exec `+path+` "$@"`)
	}
	write(t, m.path("calls"), "")
	for _, tool := range []string{packageManager, "install", "nodeagent", "sleep", "systemctl"} {
		m.addTool(t, tool, `echo "${0##*/} $*" >>"$HOME/calls"; [ "${0##*/} $*" != "$FAIL" ]`)
	}
	m.addTool(t, "journalctl", "echo "+hookOutput)
	return m
}

// hookOutput is what a machine's journal holds.
const hookOutput = "password=from-a-hook"

func (m machine) addTool(t *testing.T, name, script string) {
	t.Helper()
	// A process forked meanwhile would hold the script open for writing, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(m.path("bin", name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

func (m machine) path(parts ...string) string {
	return filepath.Join(m.dir, filepath.Join(parts...))
}

// run makes the recorded command fail exit 1.
func (m machine) run(t *testing.T, fail string, command ...string) (string, error) {
	t.Helper()
	const enter = `mount --bind "$HOME/etc" /etc && mount --bind "$HOME/run" /run && PATH=$HOME/bin && exec "$@"`
	cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"--mount", "--propagation", "private", "sh", "-c", enter, "sh"}, command...)...)
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + m.dir, "TMPDIR=/run", "FAIL=" + fail, "AWS_REGION=" + region, "AWS_EC2_METADATA_DISABLED=true",
	}, m.env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// boot does what cloud-init does with a script, or with write_files and runcmd.
func (m machine) boot(t *testing.T, userdata, fail string) (string, error) {
	t.Helper()
	if strings.HasPrefix(userdata, "#cloud-config\n") {
		var config struct {
			Files  []struct{ Path, Content string } `yaml:"write_files"`
			Runcmd []string
		}
		check(t, yaml.Unmarshal([]byte(userdata), &config))
		for _, file := range config.Files {
			write(t, m.path(file.Path), file.Content)
		}
		userdata = "#!/bin/sh\n" + strings.Join(config.Runcmd, "\n")
	}
	write(t, m.path("userdata"), userdata)
	shebang, _, _ := strings.Cut(userdata, "\n")
	return m.run(t, fail, strings.TrimPrefix(shebang, "#!"), m.path("userdata"))
}

// agent runs the real binary on what the userdata wrote, and returns its result without its log.
func (m machine) agent(t *testing.T, args ...string) string {
	t.Helper()
	log, err := m.run(t, "", append([]string{"/bin/sh", "-c", `"$0" "$@" >"$HOME/result"`, simtest.Agent()}, args...)...)
	if err != nil {
		t.Fatalf("nodeagent %s: %v\n%s", args, err, log)
	}
	return read(t, m.path("result"))
}

// bootValid expects the userdata to start the agent, on a config that passes `nodeagent validate`.
func (m machine) bootValid(t *testing.T, userdata string) machine {
	t.Helper()
	if output, err := m.boot(t, userdata, ""); err != nil {
		t.Fatalf("the userdata failed: %v\n%s", err, output)
	}
	const last = "nodeagent install\nsystemctl start --no-block nodeagent-volumes.service nodeagent-watch.service\nsystemctl start nodeagent.service\n"
	if calls := read(t, m.path("calls")); !strings.HasSuffix(calls, last) {
		t.Errorf("the userdata ran:\n%swant it to end with:\n%s", calls, last)
	}
	m.agent(t, "validate")
	return m
}

func booted(t *testing.T, userdata string) machine {
	t.Helper()
	return newMachine(t, "apt-get").bootValid(t, userdata)
}

type agentConfig struct {
	IMDS struct {
		MaxHopLimit int `yaml:"max_hop_limit"`
	}
	Volumes []agentVolume
	Files   []struct{ Path, Content string }
	Hooks   struct {
		Script, Prepare string
		Env             map[string]string
	}
	Health struct {
		Check, Every, Leader string
		Publish              bool
	}
	DNS       struct{ Name, TTL string }
	Lifecycle struct {
		Group         string
		LaunchHook    string `yaml:"launch_hook"`
		TerminateHook string `yaml:"terminate_hook"`
	}
}

type agentVolume struct {
	Name, Device, Mount, Filesystem, Owner, Mode string
	Options                                      []string
	Tags                                         map[string]string
}

func (m machine) config(t *testing.T) (config agentConfig) {
	t.Helper()
	check(t, yaml.Unmarshal([]byte(read(t, m.path("etc/nodeagent/config.yaml"))), &config))
	return config
}
