//go:build man

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// `go run -tags man ./cmd/nodeagent DIR` writes the man pages. The tag keeps their generator out of the release.
func init() {
	if len(os.Args) != 2 {
		log.Fatal("give the directory for the man pages")
	}
	root := rootCommand(&invocation{})
	root.InitDefaultCompletionCmd()
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "nodeagent", Manual: "nodeagent manual"}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
