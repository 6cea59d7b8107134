package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/hooks"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

func (a *Agent) loadScript(ctx context.Context) (script *hooks.Script, err error) {
	h := a.config.Hooks
	if _, _, inS3 := config.S3Location(h.Script); !inS3 {
		return readLocalScript(ctx, h)
	}
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	err = a.download(ctx, h.Script, func(body io.Reader) (err error) {
		script, err = hooks.Read(ctx, h.Script, body, h.SHA256)
		return err
	})
	return script, err
}

// loadScriptOrKeptCopy is for a drain. By then S3 may be down, or hold the next release's script.
func (a *Agent) loadScriptOrKeptCopy(ctx context.Context) (*hooks.Script, error) {
	kept := a.config.Hooks
	_, _, inS3 := config.S3Location(kept.Script)
	kept.Script = keptScriptPath
	fallback, err := readLocalScript(ctx, kept)
	if !inS3 || err != nil {
		return a.loadScript(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	script, err := a.loadScript(ctx)
	if err != nil {
		a.log.Warnf("using the script that last ran here: %v", err)
		return fallback, nil
	}
	return script, nil
}

func readLocalScript(ctx context.Context, h config.Hooks) (*hooks.Script, error) {
	file, err := os.Open(h.Script)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; it is read before any volume or file is in place, so put it on the root disk or in S3", hooks.ErrScript, err)
	}
	defer file.Close()
	return hooks.Read(ctx, h.Script, file, h.SHA256)
}

// Validate checks what can be checked offline beyond the config itself: a local hook script.
// It returns the script's path if it checked one.
func Validate(ctx context.Context, cfg *config.Config) (script string, err error) {
	h := cfg.Hooks
	if cfg.NodeID != "" {
		h.Script = strings.ReplaceAll(h.Script, "{node_id}", cfg.NodeID)
	}
	if _, _, inS3 := config.S3Location(h.Script); inS3 || h.Script == "" || len(config.Placeholders(h.Script)) > 0 {
		return "", nil
	}
	_, err = readLocalScript(ctx, h)
	return h.Script, err
}

// download hands an S3 object to use, again from the start if the transfer breaks.
func (a *Agent) download(ctx context.Context, location string, use func(io.Reader) error) error {
	bucket, key, _ := config.S3Location(location)
	return a.wait.Until(ctx, poll.API, func() error {
		body, err := a.aws.Object(ctx, bucket, key)
		if err == nil {
			defer body.Close()
			err = use(body)
		}
		if _, broke := errors.AsType[*net.OpError](err); broke || awserr.Transient(err) || errors.Is(err, io.ErrUnexpectedEOF) {
			return poll.Pending("S3 (%v)", err)
		}
		return err
	})
}
