package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"nodeagent/agent/config"
	"nodeagent/internal/problem"
	"nodeagent/packaging"
	"nodeagent/volumes/tool"
)

const (
	binaryPath = "/usr/bin/nodeagent"
	unitDir    = "/etc/systemd/system"
	// packagedUnitDir is where the deb and the rpm put the units. A copy in unitDir would hide their upgrades.
	packagedUnitDir = "/usr/lib/systemd/system"
)

type installation struct {
	Binary string   `json:"binary"`
	Units  []string `json:"units"`
}

func installCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "install", GroupID: onNode, Args: noArguments,
		Short:   "Install this binary and the systemd units, and enable them",
		Example: "  sudo ./nodeagent install",
		RunE:    in.action(in.install),
	}
}

// install starts nothing, so that it is safe while baking an image.
func (in *invocation) install(ctx context.Context, _ []string) error {
	if os.Geteuid() != 0 {
		return problem.New("`nodeagent install` needs root").WithRemedy("run it with sudo")
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := errors.Join(place(binaryPath, self, 0o755), os.MkdirAll(filepath.Dir(config.DefaultPath), 0o755)); err != nil {
		return err
	}
	done := installation{Binary: binaryPath}
	for name, unit := range packaging.Units() {
		done.Units = append(done.Units, name)
		if packaged, _ := os.ReadFile(filepath.Join(packagedUnitDir, name)); !bytes.Equal(packaged, unit) {
			if err := place(filepath.Join(unitDir, name), unit, 0o644); err != nil {
				return err
			}
		}
	}
	slices.Sort(done.Units)
	// enable also reloads systemd, if that is running.
	if _, err := tool.Run(ctx, "systemctl", append([]string{"enable"}, done.Units...)...); err != nil {
		return err
	}
	return in.print(done, func(p *page) {
		p.line("Installed %s, and enabled %s.", binaryPath, strings.Join(done.Units, ", "))
		p.line("They start at the next boot once %s exists. To start now: systemctl start nodeagent-watch nodeagent", config.DefaultPath)
	})
}

func place(path string, content []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, content, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode)); err != nil {
		return fmt.Errorf("install %s: %w", path, err)
	}
	return nil
}
