package cluster

import (
	"errors"
	"strings"
)

// A badRelease spoils a hook script.
type badRelease func(script string) (string, error)

// badReleases are by their flag of `sim image`.
var badReleases = map[string]badRelease{
	"--broken": func(string) (string, error) { return "configure_cluster_node() {\n", nil },
	"--bad-configure": func(script string) (string, error) {
		return script + "\nconfigure_cluster_node() { echo 'ec2sim: this release has a typo' >&2; return 1; }\n", nil
	},
	"--dies": func(script string) (string, error) {
		if !strings.Contains(script, "drain_cluster_node") {
			return "", errors.New("the hook script has no drain_cluster_node, which is how this release stops the service; add one")
		}
		return script + stopsLater, nil
	},
}

// stopsLater counts from the health function's success, so that the launch succeeds however slow this computer is.
const stopsLater = `
eval "released_$(declare -f wait_for_healthy_cluster)"
wait_for_healthy_cluster() {
  released_wait_for_healthy_cluster "$@"
  local status=$?
  ((status == 0)) || return "$status"
  (sleep 20; drain_cluster_node "$@") </dev/null &>/dev/null &
}
`

// publishBad is Publish with a spoilt hook script.
func (c *Cluster) publishBad(spoil badRelease) error {
	built, err := c.buildImage(c.nodeIDs())
	if err != nil {
		return err
	}
	spoilt := map[string]bool{}
	for _, cfg := range built.configs {
		path := cfg.Hooks.Script
		if built.files[path] == nil {
			return errors.New("hooks.script is not a path on the image; break a file in the config's folder, and publish that")
		}
		if spoilt[path] {
			continue
		}
		script, err := spoil(string(built.files[path]))
		if err != nil {
			return err
		}
		built.files[path], spoilt[path] = []byte(script), true
	}
	return c.publish(built)
}
