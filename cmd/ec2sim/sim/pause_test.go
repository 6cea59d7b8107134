package sim

import (
	"errors"
	"testing"
	"time"
)

// runuser stops itself when its child stops, and a process may be half started when the pause comes.
func TestAPauseLeavesNothingStopped(t *testing.T) {
	cloud := NewCloud()
	t.Cleanup(cloud.Close)
	m, err := cloud.Boot(cloud.Launch(nil), MachineOptions{Agent: "/bin/true"})
	if err != nil {
		t.Fatal(err)
	}
	for range 15 {
		ended := make(chan error)
		go func() {
			_, err := m.Shell("for _ in {1..8}; do runuser -u nobody -- sleep 0.1 & done; wait")
			ended <- err
		}()
		for range 5 {
			if err := errors.Join(m.pause(), m.resume()); err != nil {
				t.Fatal(err)
			}
		}
		select {
		case err := <-ended:
			if err != nil {
				t.Fatal(err)
			}
		case <-time.After(3 * time.Minute):
			processes, _ := m.Shell("ps -eo pid,state,args")
			t.Fatalf("a process does not go on:\n%s", processes)
		}
	}
}
