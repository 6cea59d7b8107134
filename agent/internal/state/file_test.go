package state

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
)

func newRecords(t *testing.T, instance string) Records {
	return Records{Store{Dir: filepath.Join(t.TempDir(), "lib"), RunDir: t.TempDir()}, instance, zap.NewNop().Sugar()}
}

func put(t *testing.T, path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestKeysOfALaterReleaseAreKept(t *testing.T) {
	r := newRecords(t, "i-1")
	path := r.Store.state().diskPath()
	put(t, path, `{"version": 1, "instance_id": "i-1", "POOL": "entered", "later": {"big": 12345678901234567890},
		"format_intents": {"vol-1": "a", "vol-2": "b"}, "runs": {"run": {"pid": 1, "later": 2}},
		"volumes": [{"name": "gone", "later": 3}, {"name": "data", "later": 4}]}`)
	r.Save(func(st *State) {
		delete(st.Intents, "vol-1")
		st.Pool, st.Volumes = "", []Volume{{Name: "data", ID: "vol-2"}}
	})
	text, _ := os.ReadFile(path)
	got := strings.Join(strings.Fields(string(text)), "")
	for part, want := range map[string]bool{
		`"later":{"big":12345678901234567890}`: true, `"later":2`: true, `"later":4`: true, `"id":"vol-2"`: true,
		`"later":3`: false, `"vol-1"`: false, "entered": false,
	} {
		if strings.Contains(got, part) != want || !json.Valid(text) {
			t.Errorf("it should hold %s: %t, but is %s", part, want, got)
		}
	}

	r.Instance = "i-2"
	r.Save(func(*State) {})
	if text, _ := os.ReadFile(path); strings.Contains(string(text), "later") {
		t.Errorf("another instance's keys were kept: %s", text)
	}
}

func TestRunDirStandsInForARootDiskThatTakesNoWrites(t *testing.T) {
	r := newRecords(t, "i-1")
	// A dangling link reads as no directory, and none can be made there, even by root.
	if err := os.Symlink("nonesuch/lib", r.Store.Dir); err != nil {
		t.Fatal(err)
	}
	r.Save(func(st *State) { st.Healthy = true })
	err := r.Commit(func(st *State) { st.Intents = map[string]string{"vol-1": "a"} })
	if st := r.State(); err == nil || !st.Healthy || len(st.Intents) > 0 {
		t.Fatalf("the state is %+v, and the commit gave %v", st, err)
	}

	if err := os.Remove(r.Store.Dir); err != nil {
		t.Fatal(err)
	}
	r.Save(func(*State) {})
	r.Store.RunDir = t.TempDir() // a reboot
	if !r.State().Healthy {
		t.Error("the change did not reach the disk once that took writes")
	}
}

func TestFactsFollowTheirInstance(t *testing.T) {
	r := newRecords(t, "i-0123456789abcdef0")
	put(t, r.Store.state().diskPath(), string(released(t)))
	if !r.Facts().Launched {
		t.Error("a node that an earlier release put in service has not launched")
	}
	// Releases have written this. Never edit it.
	put(t, r.Store.facts().diskPath(), `{"instance_id": "i-0123456789abcdef0", "prepared": true, "launched": true, "dns_record": "a",
		"instance_store": {"name": "instance_store", "selector": "", "mount": "/scratch"}, "has_check": true, "read_only": ["b"]}`)
	if f := r.Facts(); !f.Prepared || !f.Launched || f.DNSRecord != "a" || f.InstanceStore.Mount != "/scratch" || !f.HasCheck || f.ReadOnly[0] != "b" {
		t.Errorf("it reads as %+v", f)
	}
	r.Instance = "i-baked"
	if f := r.Facts(); f.Prepared || f.Launched {
		t.Errorf("an image's facts count for a new instance: %+v", f)
	}
}

func TestAWriterThatStallsHoldsUpNobodyAndLosesNothing(t *testing.T) {
	r := newRecords(t, "i-1")
	stalled, wake, done := make(chan struct{}), make(chan struct{}), make(chan error)
	stall := sync.OnceFunc(func() { close(stalled); <-wake })
	go func() { done <- r.Commit(func(st *State) { stall(); st.Healthy = true }) }()
	<-stalled
	r.Save(func(st *State) { st.Continued = true })
	close(wake)
	if err, st := <-done, r.State(); err != nil || !st.Healthy || !st.Continued {
		t.Errorf("the state is %+v, and the stalled write gave %v", st, err)
	}
}

func TestAFileThatCannotBeReadIsNotAnAbsentOne(t *testing.T) {
	for _, name := range []string{"state", "node", "handover"} {
		r := newRecords(t, "i-1")
		put(t, filepath.Join(r.Store.Dir, name+".json", "a directory cannot be read, even by root"), "")
		r.Save(func(st *State) { st.Healthy = true })
		r.SaveLaunched()
		r.SaveHandover(func(h *Handover) { h.MarkSeen("i-2") })
		if standIns, _ := filepath.Glob(r.Store.RunPath("*.json")); r.Phase() != Unreadable || len(standIns) > 0 {
			t.Errorf("with no %s.json to read, the phase is %s, and %q stand in", name, r.Phase(), standIns)
		}
	}
}

func TestAnImageOfAnInstanceInReserveIsNot(t *testing.T) {
	r := newRecords(t, "i-1")
	r.SaveHandover(func(h *Handover) { h.Step = HandedOver })
	baked := Records{r.Store, "i-2", r.Log}
	if r.Phase() != InReserve || baked.Phase() != Launching {
		t.Errorf("the phases are %s and %s", r.Phase(), baked.Phase())
	}
}
