package backupset

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func format1(t *testing.T) (tags map[string]string) {
	text, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &tags); err != nil {
		t.Fatal(err)
	}
	return tags
}

func wantLabel(t *testing.T, want Label, tags map[string]string) {
	t.Helper()
	got, err := labelReader{}.read(tags)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, and the label differs (-want +got):\n%s", err, diff)
	}
}

// Users' backups have these tags. Never change the file.
func TestFormat1StaysReadable(t *testing.T) {
	wantLabel(t, Label{ID: "set-20261225-030000-abcdef", Group: "pg-00", Cluster: "pg", Kind: Scheduled, Manifest: Manifest{Zone: "eu-west-1b", Members: []Member{
		{Name: "data", Volume: "vol-0123456789abcdef0", Selector: map[string]string{"nodeagent:cluster": "pg", "nodeagent:node_id": "00", "nodeagent:volume": "data"}, Type: "gp3", IOPS: 6000, Throughput: 250},
		{Name: "wal é", Volume: "vol-0fedcba9876543210", Selector: map[string]string{"Name": `a=b, "c" *?\`}, Type: "io2", IOPS: 1000},
		{Name: "logs", Volume: "vol-0aaaabbbbccccdddd", Type: "st1"},
	}}}, format1(t))
}

func TestChangedTagsMakeASetUnreadable(t *testing.T) {
	const first, second = tagMembers + "0", tagMembers + "1"
	for name, change := range map[string]func(map[string]string){
		"a later format": func(tags map[string]string) { tags[first] = "2" + tags[first][1:] },
		"a lost piece":   func(tags map[string]string) { delete(tags, second) },
		"a wrong letter": func(tags map[string]string) { tags[first] = tags[first][:200] + "A" + tags[first][201:] },
	} {
		tags := format1(t)
		change(tags)
		if sets := Assemble([]Snapshot{{Volume: "vol-0123456789abcdef0", State: "completed", Tags: tags}}); len(sets) != 1 || sets[0].State() != Unreadable {
			t.Errorf("%s: got %+v", name, sets)
		}
	}
}

func TestTagsFitEC2(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	noise := func(length int) string {
		var text strings.Builder
		for range length {
			text.WriteRune(' ' + random.Int32N(95))
		}
		return text.String()
	}
	for _, c := range []struct {
		name     string
		selector func(name string) map[string]string
		// most is 0 if the tags cannot fit.
		most int
	}{
		{"the module's selectors", func(name string) map[string]string {
			return map[string]string{"nodeagent:cluster": "payments-production", "nodeagent:node_id": "00", "nodeagent:volume": name}
		}, 10},
		{"the longest value", func(string) map[string]string { return map[string]string{"Name": noise(256)} }, 42},
		{"two longest values", func(string) map[string]string { return map[string]string{"a": noise(256), "b": noise(256)} }, 0},
	} {
		label := Label{ID: "set-1", Group: "db-00", Cluster: "db", Kind: Manual, Unhealthy: true, Manifest: Manifest{NodeID: "00"}}
		for i := range 24 {
			name := fmt.Sprint("data", i)
			label.Members = append(label.Members, Member{Name: name, Volume: fmt.Sprintf("vol-0%016x", random.Uint64()), Device: fmt.Sprintf("/dev/xvdb%c", 'a'+i), Selector: c.selector(name), Type: "gp3", IOPS: 3000, Throughput: 125})
		}
		tags, err := label.Tags()
		if (err != nil) != (c.most == 0) || len(tags) > c.most {
			t.Fatalf("%s: %d tags, error %v", c.name, len(tags), err)
		}
		for value := range maps.Values(tags) {
			if len(value) > 256 {
				t.Errorf("%s: a value has %d characters", c.name, len(value))
			}
		}
		if err == nil {
			wantLabel(t, label, tags)
		}
	}
}
