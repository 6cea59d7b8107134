package node

import (
	"os/exec"
	"strings"
	"testing"
)

func FuzzEnvFile(f *testing.F) {
	for _, value := range []string{"", "00", "a b", `"'\`, "$(false) `false` ${HOME}", "two\nlines\\\n", " é\r", "~", "a:~", "#;&*"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "\x00") {
			return // no tag or argument can hold one
		}
		shell := exec.Command("bash", "--norc", "-eu")
		shell.Env = []string{} // with no PATH to speak of, a mistake runs nothing
		shell.Stdin = strings.NewReader("PATH=/nonesuch\n" + envFile([]string{"V=" + value, "NEXT=end"}) + `printf %s "$V|$NEXT"`)
		shell.Dir = t.TempDir()
		if got, err := shell.CombinedOutput(); err != nil || string(got) != value+"|end" {
			t.Fatalf("bash reads %q as %q: %v", value, got, err)
		}
	})
}
