package state

import (
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// testdata/version1.json is what releases have written. Never edit it.
func released(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAReleasedFileOpensWhole(t *testing.T) {
	var st State
	if err := json.Unmarshal(released(t), &st); err != nil {
		t.Fatal(err)
	}
	written, err := json.MarshalIndent(st, "", "  ")
	if diff := cmp.Diff(string(released(t)), string(written)+"\n"); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestUpdatesDoNotLoseEachOther(t *testing.T) {
	store := Store{Dir: t.TempDir(), RunDir: t.TempDir()}
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if err := store.Update(func(st *State) { st.Volumes = append(st.Volumes, Volume{Name: strconv.Itoa(i)}) }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if st, err := store.Read(); err != nil || len(st.Volumes) != 20 {
		t.Errorf("%d of 20 updates are there: %v", len(st.Volumes), err)
	}
}

func FuzzStateFile(f *testing.F) {
	for _, data := range []string{string(released(f)), string(released(f)[:300]), "", "null", `{"version":2,"continued":true}`, `{"version":1,"continued":true,"runs":7}`} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		store := Store{Dir: t.TempDir(), RunDir: t.TempDir()}
		if err := os.WriteFile(store.state().diskPath(), data, 0o600); err != nil {
			t.Fatal(err)
		}
		before, damage := store.Read()
		if damage != nil && (!errors.Is(damage, ErrDamaged) || !cmp.Equal(before, State{})) {
			t.Fatalf("a damaged file gave %+v: %v", before, damage)
		}
		if err := store.Update(func(st *State) { st.NodeID = "updated" }); err != nil {
			t.Fatal(err)
		}
		after, err := store.Read()
		if err != nil || after.NodeID != "updated" || after.Continued != before.Continued || len(after.Intents) != len(before.Intents) {
			t.Fatalf("%+v became %+v: %v", before, after, err)
		}
		if aside, _ := os.ReadFile(store.state().diskPath() + ".damaged"); damage != nil && string(aside) != string(data) {
			t.Fatal("the damaged file was not kept")
		}
	})
}
