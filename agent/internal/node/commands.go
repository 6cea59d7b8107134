package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
)

// HookLogPath holds the output of the script's functions, and of commands.
const HookLogPath = "/var/log/nodeagent/hooks.log"

// KeptScriptPath holds the script from S3 that last ran.
var KeptScriptPath = state.System.Dir + "/hooks.sh"

// Runner runs the user's bash.
func (n Node) Runner() hooks.Runner {
	return hooks.Runner{RunDir: n.Records.Store.RunDir, CopyPath: KeptScriptPath, LogPath: HookLogPath, Log: n.Log.Named("hook")}
}

// RunCommand runs one of the config's commands, with the same variables as the script's functions.
func (n Node) RunCommand(ctx context.Context, command hooks.Command, timeout time.Duration) (output string, err error) {
	if command.Env, err = n.Environment(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return n.Runner().Run(ctx, command)
}

// Environment is what the user's bash is told, as NAME=value.
func (n Node) Environment() ([]string, error) {
	env, err := n.variables()
	for name, value := range n.Config.Hooks.Env {
		env = append(env, name+"="+value)
	}
	return env, err
}

// variables leaves out hooks.env, which may hold secrets.
func (n Node) variables() ([]string, error) {
	env := []string{
		"NODE_ID=" + n.NodeID, "NODE_IP=" + n.IP, "INSTANCE_ID=" + n.InstanceID,
		"REGION=" + n.Region, "AWS_DEFAULT_REGION=" + n.Region, "AVAILABILITY_ZONE=" + n.Zone,
		"ASG_NAME=" + n.Group, "ASG_HOOK_NAME=" + n.Config.Lifecycle.LaunchHook,
		"COMMAND_TIMEOUT_SECS=" + strconv.Itoa(int(n.Config.Timeout.Seconds())),
	}
	for _, f := range n.Features {
		if f.Variables == nil {
			continue
		}
		more, err := f.Variables(n)
		if err != nil {
			return nil, err
		}
		env = append(env, more...)
	}
	for _, key := range slices.Sorted(maps.Keys(n.Tags)) {
		env = append(env, "NODEAGENT_TAG_"+config.VariableName(key)+"="+n.Tags[key])
	}
	return env, nil
}

// WriteEnvFile puts the variables where a unit or a shell can read them.
func (n Node) WriteEnvFile() error {
	env, err := n.variables()
	if err != nil {
		return err
	}
	store := n.Records.Store
	if err := os.MkdirAll(store.RunDir, 0o755); err != nil {
		return err
	}
	if err := renameio.WriteFile(store.RunPath("env"), []byte(envFile(env)), 0o644, renameio.WithTempDir(store.RunDir)); err != nil {
		return fmt.Errorf("write %s: %w", store.RunPath("env"), err)
	}
	return nil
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

// Commands lists the commands that a config gives the features.
func Commands(cfg *config.Config, features []Feature) (commands []hooks.Command) {
	for _, f := range features {
		if f.Commands != nil {
			commands = append(commands, f.Commands(cfg)...)
		}
	}
	return slices.DeleteFunc(commands, func(c hooks.Command) bool { return c.Text == "" })
}

// CheckCommands checks their syntax, and runs none.
func CheckCommands(ctx context.Context, cfg *config.Config, features []Feature) (err error) {
	for _, command := range Commands(cfg, features) {
		err = errors.Join(err, command.Check(ctx))
	}
	return err
}
