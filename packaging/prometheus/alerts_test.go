// Package prometheus tests the alert rules with Prometheus's own tool.
package prometheus

import (
	"os"
	"os/exec"
	"testing"
)

func TestAlertRules(t *testing.T) {
	// Reading them tells go test's cache that the result depends on them.
	for _, name := range []string{"alerts.yml", "alerts_test.yml"} {
		if _, err := os.ReadFile(name); err != nil {
			t.Fatal(err)
		}
	}
	if output, err := exec.Command("promtool", "test", "rules", "alerts_test.yml").CombinedOutput(); err != nil {
		t.Fatalf("promtool, which `make test` installs: %v\n%s", err, output)
	}
}
