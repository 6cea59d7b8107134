package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/identity"
	"nodeagent/volumes"
)

// variables returns what hooks and /run/nodeagent/env are told, as NAME=value.
func (a *Agent) variables() ([]string, error) {
	usages, err := a.inspect()
	if err != nil {
		return nil, err
	}
	var (
		env        []string
		first      volumes.Spec
		filesystem string
	)
	set := func(name, value string) { env = append(env, name+"="+value) }
	set("NODE_ID", a.nodeID)
	set("NODE_IP", a.instance.IP)
	set("INSTANCE_ID", a.instance.ID)
	set("REGION", a.instance.Region)
	set("AWS_DEFAULT_REGION", a.instance.Region)
	set("AVAILABILITY_ZONE", a.instance.Zone)
	set("ASG_NAME", cmp.Or(a.group, a.config.Lifecycle.Group, a.tags.Values[identity.GroupTag]))
	set("ASG_HOOK_NAME", a.config.Lifecycle.LaunchHook)
	set("COMMAND_TIMEOUT_SECS", strconv.Itoa(int(a.config.Timeout.Seconds())))
	if len(usages) > 0 {
		first, filesystem = a.config.Volumes[0], usages[0].Filesystem
	}
	set("VOLUME_ID", a.ready[first.Name].ID)
	set("DEVICE_NAME", first.Device)
	set("MOUNT_PATH", first.Mount)
	set("FILE_SYSTEM_TYPE", filesystem)
	set("COMMA_SEPARATED_MOUNT_PARAMS", strings.Join(first.Options, ","))
	set("OWNER", first.Owner.User)
	set("GROUP", first.Owner.Group)
	for i, v := range a.config.Volumes {
		prefix := "NODEAGENT_VOLUME_" + config.VariableName(v.Name)
		set(prefix+"_ID", a.ready[v.Name].ID)
		set(prefix+"_DEVICE", usages[i].Disk)
		set(prefix+"_MOUNT", v.Mount)
		set(prefix+"_EMPTY", strconv.FormatBool(usages[i].Empty))
	}
	for _, key := range slices.Sorted(maps.Keys(a.tags.Values)) {
		set("NODEAGENT_TAG_"+config.VariableName(key), a.tags.Values[key])
	}
	return env, nil
}

// publish writes the variables to the env file, and returns them.
func (a *Agent) publish() ([]string, error) {
	env, err := a.variables()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return nil, err
	}
	path := filepath.Join(runDir, "env")
	if err := renameio.WriteFile(path, []byte(envFile(env)), 0o644, renameio.WithTempDir(runDir)); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	return env, nil
}

func (a *Agent) publishVariables(context.Context) error {
	_, err := a.publish()
	return err
}

var (
	plainValue  = regexp.MustCompile(`^[A-Za-z0-9_./:,@+-]*$`)
	quoteEscape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
)

// envFile quotes in the one way that systemd's EnvironmentFile= and a shell read alike.
func envFile(env []string) string {
	var file strings.Builder
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if !plainValue.MatchString(value) {
			value = `"` + quoteEscape.Replace(value) + `"`
		}
		fmt.Fprintf(&file, "%s=%s\n", name, value)
	}
	return file.String()
}
