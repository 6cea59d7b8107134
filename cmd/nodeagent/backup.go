package main

import "github.com/spf13/cobra"

func backupCommands(in *invocation) []*cobra.Command { return []*cobra.Command{restoreCommand(in)} }
