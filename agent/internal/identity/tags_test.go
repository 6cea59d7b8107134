package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"nodeagent/agent/internal/cloud/cloudtest"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/volumes/poll"
)

func reader(a cloudtest.Account) TagReader {
	return TagReader{Metadata: a.Metadata, EC2: a.Clients.EC2, Instance: a.Instance.ID, Wait: a.Wait}
}

func TestDiscoverFallsBackOnTheIPv6Address(t *testing.T) {
	a := cloudtest.New(t)
	a.Instance.IP = "fd00::10"
	if found, err := Discover(t.Context(), a.Metadata, a.Wait); err != nil || found.IP != "fd00::10" || !found.IPv6Only() || found.InstanceID != a.Instance.ID {
		t.Errorf("it found %+v: %v", found, err)
	}
}

func TestTagsAlreadyReadAreKept(t *testing.T) {
	a := cloudtest.New(t)
	a.Instance.MetadataFaults = map[string][]int{}
	for i := range 40 {
		a.Instance.Tags[fmt.Sprint("t", i)] = "v"
		a.Instance.MetadataFaults[fmt.Sprint("meta-data/tags/instance/t", i)] = []int{503}[:i%2]
	}
	tags := map[string]string{}
	if err := reader(a).Read(t.Context(), tags); err == nil || len(tags) != 21 {
		t.Fatalf("the first attempt got %d tags: %v", len(tags), err)
	}
	// Those would fail now, if they were asked for again.
	a.With(func() {
		for key := range tags {
			a.Instance.MetadataFaults["meta-data/tags/instance/"+key] = []int{503}
		}
	})
	if err := reader(a).Read(t.Context(), tags); err != nil || !maps.Equal(tags, a.Instance.Tags) {
		t.Errorf("the second attempt got %d tags: %v", len(tags), err)
	}
}

func TestSavedTagsStandInOnlyInAnOutage(t *testing.T) {
	a := cloudtest.New(t)
	a.Instance.TagsOff, a.Down = true, true
	r := reader(a)
	r.Saved = map[string]string{"node_id": "00"}
	if tags, err := r.Await(t.Context(), nil, "node_id"); err != nil || tags["node_id"] != "00" {
		t.Errorf("in an outage it got %v: %v", tags, err)
	}
	for want, change := range map[string]func(){
		"propagation":      func() { a.Down, a.Instance.Policy = false, nil },
		"ec2:DescribeTags": func() { a.Down, a.Instance.Policy = false, sim.Allow() },
	} {
		a.With(change)
		ctx, cancel := context.WithCancel(t.Context())
		r.Wait.Notify = func(string, time.Time) { cancel() }
		if _, err := r.Await(ctx, nil, "node_id"); err == nil || errors.Is(err, poll.ErrTimeout) || !strings.Contains(err.Error(), want) {
			t.Errorf("it ended with %v, want a wait that names %s", err, want)
		}
		cancel()
	}
}
