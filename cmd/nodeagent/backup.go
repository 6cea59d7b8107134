package main

import "github.com/spf13/cobra"

func backupCommands(*invocation) []*cobra.Command { return nil }
