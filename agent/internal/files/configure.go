package files

import (
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

// A version is a file at one moment. It is zero for one that is missing, or is not a regular file.
type version struct {
	content    content
	attributes attributes
}

// content is all of a small file. Of a large one it is the start, and what any edit would change.
type content struct {
	exists   bool
	start    string
	size     int64
	modified time.Time
}

func versionOf(path string) (v version) {
	file, stat, err := openPath(path)
	if err != nil {
		return v
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, maxValue)) // what cannot be read differs
	v = version{content{exists: true, start: string(start), size: stat.Size}, attributesIn(stat)}
	if info, err := file.Stat(); err == nil && stat.Size > maxValue {
		v.content.modified = info.ModTime()
	}
	return v
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// editedByConfigure is true of a file that must stay as it is until configure runs again.
func editedByConfigure(n node.Node, f config.File) bool {
	return slices.Contains(n.Records.State().EditedFiles, f.Path) && exists(f.Path)
}

// forgetEdit is for a file that is about to be written afresh, as when configure has removed it. Otherwise that
// value would stay for good, and a take-back would put back an older one.
func forgetEdit(n node.Node, f config.File) {
	if slices.Contains(n.Records.State().EditedFiles, f.Path) {
		_ = os.Remove(copyPath(n, originalsDir, f)) // there may be none
		n.Records.Save(func(st *state.State) {
			st.EditedFiles = slices.DeleteFunc(st.EditedFiles, func(path string) bool { return path == f.Path })
		})
	}
}

// Baseline is the files as they are before configure.
type Baseline struct {
	versions     map[string]version
	withoutOwner []config.File
}

// TakeBaseline looks at each of the node's files.
func TakeBaseline(n node.Node) Baseline {
	b := Baseline{versions: map[string]version{}}
	for _, f := range n.Config.Files {
		b.versions[f.Path] = versionOf(f.Path)
		if _, _, err := f.Owner.Lookup(); err != nil {
			b.withoutOwner = append(b.withoutOwner, f)
		}
	}
	return b
}

// Edited lists the files whose content has changed since. A chown, a chmod or a touch is no edit.
func (b Baseline) Edited() (paths []string) {
	for path, before := range b.versions {
		if versionOf(path).content != before.content {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// ApplyOwners follows configure. It records what that has done to the files, and gives them the owners that it created.
func (b Baseline) ApplyOwners(n node.Node) error {
	updateRecord(n, n.Config.Files, func(f config.File, e *entry) {
		e.OwnAttributes = versionOf(f.Path).attributes != b.versions[f.Path].attributes
	})
	if err := b.keepOriginals(n); err != nil {
		n.Log.Warnf("after a `roll --rollback`, configure would get the files as it has edited them: %v", err)
	}
	for _, f := range b.withoutOwner {
		if _, _, err := f.Owner.Lookup(); err != nil {
			n.Log.Warnf("%v, so %s stays root's", err, f.Path)
		} else if err := applyOwner(f); err != nil {
			return fmt.Errorf("give %s to %s: %w", f.Path, f.Owner, err)
		}
	}
	return nil
}
