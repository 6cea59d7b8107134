package script

import (
	"context"
	"io"
	"os"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/launch"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/hooks"
	"nodeagent/internal/problem"
)

func load(ctx context.Context, n node.Node) (script *hooks.Script, err error) {
	h := n.Config.Hooks
	bucket, key, inS3 := config.S3Location(h.Script)
	if !inS3 {
		return readLocal(ctx, h.Script, h.SHA256)
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	err = n.AWS.Download(ctx, n.Wait, bucket, key, func(body io.Reader) (err error) {
		script, err = hooks.Read(ctx, h.Script, body, h.SHA256)
		return err
	})
	return script, err
}

// loadOrKeptCopy is for a drain. By then S3 may be down, or hold the next release's script.
func loadOrKeptCopy(ctx context.Context, n node.Node) (*hooks.Script, error) {
	timeout := launch.DetachTimeout
	var kept *hooks.Script
	if _, _, inS3 := config.S3Location(n.Config.Hooks.Script); inS3 {
		kept, _ = readLocal(ctx, node.KeptScriptPath, n.Config.Hooks.SHA256) // there may be none
	}
	if kept != nil {
		timeout = files.RefreshTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	script, err := load(ctx, n)
	if err != nil && kept != nil {
		n.Log.Warnf("using the script that last ran here: %v", err)
		return kept, nil
	}
	return script, err
}

// ReservePath holds the script that an instance in reserve would start again with.
var ReservePath = state.System.Dir + "/reserve-hooks.sh"

// SaveForReserve syncs the instance's own script to the root disk, if that can stop the service and start it
// again. It fetches nothing, since S3 may hold the next release's by now.
func SaveForReserve(ctx context.Context, n node.Node) error {
	path := n.Config.Hooks.Script
	if path == "" {
		return problem.New("there is no hook script, and so no %s", hooks.Drain)
	} else if _, _, inS3 := config.S3Location(path); inS3 {
		path = node.KeptScriptPath
	}
	script, err := readLocal(ctx, path, n.Config.Hooks.SHA256)
	if err != nil {
		return err
	}
	if err := checkDefines(n, script.MayDefine, hooks.Drain, hooks.Configure, hooks.Health); err != nil {
		return err
	}
	return script.SaveAs(ReservePath) // the phase, which follows, syncs the directory
}

func loadReserve(ctx context.Context, n node.Node) (*hooks.Script, error) {
	file, err := os.Open(ReservePath)
	if err != nil {
		return nil, problem.New("the script that was kept at the handover: %w", err).WithRemedy("`nodeagent run --rerun-hooks` uses the present one")
	}
	defer file.Close()
	return hooks.Read(ctx, n.Config.Hooks.Script, file, "")
}

func readLocal(ctx context.Context, path, pin string) (*hooks.Script, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, problem.New("%w: %w", hooks.ErrScript, err).
			WithRemedy("it is read before any volume or file is in place, so put it on the root disk or in S3")
	}
	defer file.Close()
	return hooks.Read(ctx, path, file, pin)
}

// CheckOffline checks a script that can be found without an instance, and returns its path. For any
// other it returns "".
func CheckOffline(ctx context.Context, written *config.Config) (path string, err error) {
	path = written.Hooks.Script
	if written.NodeID != "" {
		path = strings.ReplaceAll(path, "{node_id}", written.NodeID)
	}
	if _, _, inS3 := config.S3Location(path); inS3 || path == "" || len(config.Placeholders(path)) > 0 {
		return "", nil
	}
	_, err = readLocal(ctx, path, written.Hooks.SHA256)
	return path, err
}
