//go:build cluster

package examples

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

// A witness writes through each etcd member all the time, and counts the members that take no connection.
type witness struct {
	t              *testing.T
	cluster        *simtest.Cluster
	groups         []*sim.Group
	down, mostDown atomic.Int32
	// duringOutages counts the writes that were sent and acknowledged while a member was down.
	duringOutages atomic.Int32

	mu   sync.Mutex
	keys []string
}

func startWitness(t *testing.T, c *simtest.Cluster) *witness {
	groups := c.Groups()
	w := &witness{t: t, cluster: c, groups: groups}
	var loops sync.WaitGroup
	t.Cleanup(loops.Wait)
	repeat := func(step func(n int)) {
		loops.Go(func() {
			for n := 0; t.Context().Err() == nil; n++ {
				step(n)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DialContext: w.dialByName}}
	for _, g := range groups {
		repeat(func(n int) { w.write(client, g.Name, fmt.Sprintf("key-%s-%d", g.Name, n)) })
	}
	repeat(func(int) {
		// The second look keeps one member's return and the next one's stop from counting as one moment.
		down := slices.DeleteFunc(slices.DeleteFunc(slices.Clone(groups), w.listens), w.listens)
		w.down.Store(int32(len(down)))
		w.mostDown.Store(max(w.mostDown.Load(), int32(len(down))))
	})
	w.awaitWrites()
	return w
}

func (w *witness) dialByName(ctx context.Context, network, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	w.cluster.Cloud.With(func() { address = net.JoinHostPort(w.cluster.Cloud.Records[name].Value, port) })
	return w.cluster.Dial(ctx, network, address)
}

// listens asks on each instance's own loopback, where the answer comes at once.
func (w *witness) listens(g *sim.Group) bool {
	return slices.ContainsFunc(w.cluster.Nodes(), func(n *cluster.Node) bool {
		if n.Group != g {
			return false
		}
		conn, err := n.Dial(context.Background(), "tcp", "127.0.0.1:2379")
		return err == nil && conn.Close() == nil
	})
}

func (w *witness) write(client *http.Client, member, key string) {
	body, _ := json.Marshal(map[string][]byte{"key": []byte(key)}) // bytes always marshal
	outage := w.down.Load() > 0
	response, err := client.Post("http://"+member+".etcd.internal:2379/v3/kv/put", "application/json", bytes.NewReader(body))
	if err != nil {
		return
	}
	defer response.Body.Close()
	var reply struct{ Header struct{ Revision string } }
	if json.NewDecoder(response.Body).Decode(&reply) == nil && reply.Header.Revision != "" {
		if outage && w.down.Load() > 0 {
			w.duringOutages.Add(1)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.keys = append(w.keys, key)
	}
}

func (w *witness) acknowledged() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.keys)
}

func (w *witness) awaitWrites() {
	before := len(w.acknowledged())
	w.cluster.Until("the cluster to take writes", func() bool { return len(w.acknowledged()) > before+50 })
}

// awaitWritesThrough needs the member's name to point at an instance that serves.
func (w *witness) awaitWritesThrough(member string) {
	before := len(w.acknowledged())
	w.cluster.Until(member+" to take a write", func() bool {
		return slices.ContainsFunc(w.acknowledged()[before:], func(key string) bool { return strings.Contains(key, member) })
	})
}

// checkWrites also requires no two members to have been down at once.
func (w *witness) checkWrites() {
	w.checkNoneLost()
	if most := w.mostDown.Load(); most > 1 {
		w.t.Errorf("%d members were down at once", most)
	}
}

// checkNoneLost requires every member to have every acknowledged write.
func (w *witness) checkNoneLost() {
	w.awaitWrites()
	keys := w.acknowledged()
	for _, g := range w.cluster.Groups() {
		requireAll(w.cluster, g.Name, w.cluster.Sh("etcdctl --endpoints="+g.Name+".etcd.internal:2379 get --prefix --keys-only key-"), keys)
	}
	w.t.Logf("%d writes were acknowledged, and none lost", len(keys))
}
