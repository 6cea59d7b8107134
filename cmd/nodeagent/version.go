package main

import (
	"context"

	"github.com/spf13/cobra"
)

func versionCommand(in *invocation) *cobra.Command {
	return &cobra.Command{
		Use: "version", Args: noArguments,
		Short:   "Print the version",
		Example: "  nodeagent version",
		RunE:    in.action(func(context.Context, []string) error { return in.printVersion() }),
	}
}

type versionReport struct {
	Version string `json:"version"`
}

func (in *invocation) printVersion() error {
	return in.print(versionReport{version}, func(p *page) { p.line("nodeagent %s", version) })
}
