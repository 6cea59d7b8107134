package files

import (
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/agent/config"
)

// Parameter Store allows 40 reads a second, for the whole account.
func TestAFleetThatStartsTogetherStaysBelowTheRateLimit(t *testing.T) {
	const nodes, period, most = 200, time.Minute, 20
	busiest := 0
	for seed := range uint64(100) {
		var reads []time.Duration
		for node := range uint64(nodes) {
			s, failing := schedule{period, rand.New(rand.NewPCG(seed, node))}, seed%2 == 0
			for at, last := s.first(), time.Duration(0); at < time.Hour; at, last = at+s.next(!failing), at {
				if at-last > period+period/10 {
					t.Fatalf("seed %d: a change would take %s to show", seed, at-last)
				}
				reads = append(reads, at)
			}
		}
		slices.Sort(reads)
		for i, at := range reads {
			end, _ := slices.BinarySearch(reads, at+time.Second)
			busiest = max(busiest, end-i)
		}
	}
	if t.Logf("the busiest second of 100 hours has %d reads", busiest); busiest > most {
		t.Errorf("that is more than %d", most)
	}
}

func TestBatches(t *testing.T) {
	var got []string
	for _, batch := range batches([]config.File{
		{Path: "cert", Source: "a", Refresh: 1, OnChange: "reload"},
		{Path: "key", Source: "b", Refresh: 2},
		{Path: "once", Source: "a", OnChange: "reload"},
		{Path: "slow", Source: "c", Refresh: 9, OnChange: "reload"},
		{Path: "alone", Source: "d", Refresh: 2},
		{Path: "chain", Source: "b", Refresh: 1, OnChange: "reload"},
	}) {
		got = append(got, pathsOf(batch))
	}
	if want := []string{"slow", "alone", "cert, key, chain"}; !slices.Equal(got, want) {
		t.Errorf("the batches are %q, want %q", got, want)
	}
}

func TestJSONKey(t *testing.T) {
	picked := func(source string) (value []byte, err error) {
		err = pick(config.File{Source: "ssm://a", JSONKey: "a.b"}, []byte(source), func(r io.Reader) (err error) {
			value, err = io.ReadAll(r)
			return err
		})
		return value, err
	}
	for source, want := range map[string]string{
		`{"A.B": "x", "a.b": "é\u00e9\n\"<"}`: "éé\n\"<",
		"\uFEFF{\r\n\"a.b\": \"\"\r\n}\r\n":   "",
		`{"a.b": 12345678901234567890.10}`:    "12345678901234567890.10",
		`{"a.b": false}`:                      "false",
		`{"a.b": {"c": [1, "d"]}}`:            `{"c": [1, "d"]}`,
	} {
		if got, err := picked(source); err != nil || string(got) != want {
			t.Errorf("%s gives %q, want %q: %v", source, got, want, err)
		}
	}
	for _, source := range []string{"", "~secret", `"~"`, `["~"]`, "null", `{"a.b": null}`, `{"~": 1, "a": {"b": "~"}}`, `{"a.b": "~"} ~`, `{"a.b": "~`} {
		if _, err := picked(source); err == nil || strings.Contains(err.Error(), "~") || !strings.Contains(err.Error(), `"a.b"`) {
			t.Errorf("%s gives the error %v", source, err)
		}
	}
}
