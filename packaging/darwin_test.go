//go:build darwin_types

package packaging

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A listedPackage is the part of `go list -json` that a type check needs.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	checked         map[string]*types.Package
}

func (p listedPackage) Import(path string) (*types.Package, error) {
	if vendored, ok := p.ImportMap[path]; ok {
		path = vendored
	}
	return p.checked[path], nil
}

// TestTypesOnMacOS finds a use of what only Linux has in seconds, where a build for macOS compiles the AWS SDK again.
func TestTypesOnMacOS(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-json", "nodeagent/cmd/nodeagent")
	list.Env, list.Stderr = append(os.Environ(), "GOOS=darwin", "GOARCH=arm64"), os.Stderr
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package is listed after those that it imports.
	for listing := json.NewDecoder(bytes.NewReader(output)); listing.More(); {
		p := listedPackage{checked: checked}
		if err := listing.Decode(&p); err != nil {
			t.Fatal(err)
		}
		if checked[p.ImportPath] != nil {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		config := types.Config{Importer: p, IgnoreFuncBodies: strings.HasPrefix(p.ImportPath, "github.com/aws/")}
		if checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil); err != nil {
			t.Fatal(err)
		}
	}
}
