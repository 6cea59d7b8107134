package fstab

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestLibmountReadsWhatWeWrite(t *testing.T) {
	for _, mount := range []string{"/srv/plain", "/srv/a b", "/srv/tab\there", "/srv/new\nline", `/srv/back\040slash`, "/srv/#é"} {
		table, _ := new(Table).Edit(Entry{Source: "/dev/x", Mount: mount, Type: "xfs", Options: "nofail"})
		file := filepath.Join(t.TempDir(), "fstab")
		if err := os.WriteFile(file, []byte(table), 0o600); err != nil {
			t.Fatal(err)
		}
		if found, err := exec.Command("findmnt", "--tab-file", file, "--fstab", "-no", "FSTYPE", "--mountpoint", mount).Output(); string(found) != "xfs\n" {
			t.Errorf("findmnt does not find %q in %q: %v", mount, table, err)
		}
	}
}

func FuzzEdit(f *testing.F) {
	f.Add("LABEL=root / ext4 defaults 0 1", "srv/data")
	f.Add("# /dev/old /srv/data\r\n/dev/old\t/srv/data/ ext4\n\n/dev/ours /srv/moved xfs\nstray", "srv/data")
	f.Add(`/dev/old /a\040b\134 xfs`+"\n", `a b\`)
	f.Fuzz(func(t *testing.T, table, mount string) {
		entry := Entry{Source: "/dev/ours", Mount: filepath.Clean("/" + mount), Type: "xfs", Options: "nofail"}
		others := func(table string) (lines []string) {
			for line := range strings.Lines(table) {
				if !new(Table).supersedes(entry, line) {
					lines = append(lines, strings.TrimSuffix(line, "\n"))
				}
			}
			return lines
		}
		edited, _ := (Table{Text: table}).Edit(entry)
		if !slices.Equal(others(edited), others(table)) {
			t.Fatalf("other lines changed: %q became %q", table, edited)
		}
		if got, _ := parse(entry.String()); got.Source != entry.Source || got.Mount != entry.Mount {
			t.Fatalf("%q reads back as %q on %q", entry, got.Source, got.Mount)
		}
		if lines := slices.Collect(strings.Lines(edited)); len(lines) != len(others(table))+1 || !slices.Contains(lines, entry.String()+"\n") {
			t.Fatalf("there is not exactly one line of ours in %q", edited)
		}
		if again, dropped := (Table{Text: edited}).Edit(entry); again != edited || len(dropped) > 0 {
			t.Fatalf("a second edit changed %q to %q", edited, again)
		}
		if removed, _ := (Table{Text: edited}).Edit(Entry{Mount: entry.Mount}); !slices.Equal(others(removed), others(table)) || strings.Count(removed, "\n") > len(others(table)) {
			t.Fatalf("removing ours from %q left %q", edited, removed)
		}
	})
}
