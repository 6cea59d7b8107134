//go:build cluster

package examples

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestEtcdSurvivesARollAndAKill(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "etcd")
	const listMembers = "etcdctl --endpoints=10.0.1.10:2379 member list"
	members := c.sh(listMembers)
	if strings.Count(members, "started") != 3 {
		t.Fatalf("the members are:\n%s", members)
	}
	w := startWatching(c)
	defer w.stop()

	if code, replaced := c.rollAll(patience); code != 0 || replaced != 3 || !c.whole() {
		t.Fatalf("the roll exited with %d, having replaced %d nodes", code, replaced)
	}
	if detached := c.cloud.Count("DetachVolume"); detached != 3 {
		t.Errorf("%d nodes drained and detached, want 3", detached)
	}

	leader := c.sh(`etcdctl --endpoints=10.0.1.10:2379 endpoint status --cluster | awk -F ', ' '$5 == "true" {print $1}'`)
	for _, instance := range c.serving() {
		if strings.Contains(leader, instance.IP) {
			c.cloud.Terminate(instance)
		}
	}
	if c.whole() {
		t.Fatalf("the leader, %q, was not killed", leader)
	}
	c.until("the killed leader's replacement", c.whole)
	w.awaitWrites()
	w.checkWrites(slices.Collect(maps.Values(addresses)))
	if now := c.sh(listMembers); now != members {
		t.Errorf("the members were:\n%sand are now:\n%s", members, now)
	}

	c.mu.Lock()
	c.hooks = append(c.hooks, "wait_for_healthy_cluster() { return 1; }\n"...)
	c.mu.Unlock()
	if code, replaced := c.rollAll(12 * time.Second); code != 4 || replaced != 1 {
		t.Errorf("with a failing health hook, the roll exited with %d, having taken %d nodes", code, replaced)
	}
	w.awaitWrites()
	w.checkWrites([]string{addresses["01"], addresses["02"]})

	if most := w.mostDown.Load(); most != 1 {
		t.Errorf("at most %d nodes were down at once, want 1", most)
	}
	t.Logf("%d writes were acknowledged, and none lost", len(w.acknowledged()))
}

// A witness writes to the cluster all the time, and counts the nodes that take no connection.
type witness struct {
	*cluster
	stop     func()
	mostDown atomic.Int32

	keysLock sync.Mutex
	keys     []string
}

func startWatching(c *cluster) *witness {
	ctx, cancel := context.WithCancel(c.t.Context())
	var loops sync.WaitGroup
	w := &witness{cluster: c, stop: func() { cancel(); loops.Wait() }}
	client := &http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: c.workstation.Dial}}
	for _, address := range addresses {
		loops.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				w.write(client, address, fmt.Sprintf("key-%s-%d", address, n))
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	loops.Go(func() {
		for ctx.Err() == nil {
			w.mostDown.Store(max(w.mostDown.Load(), w.countDown()))
			time.Sleep(20 * time.Millisecond)
		}
	})
	w.awaitWrites()
	return w
}

func (w *witness) write(client *http.Client, address, key string) {
	body := must(json.Marshal(struct {
		Key []byte `json:"key"`
	}{[]byte(key)}))
	response, err := client.Post("http://"+address+":2379/v3/kv/put", "application/json", bytes.NewReader(body))
	if err != nil {
		return
	}
	defer response.Body.Close()
	var reply struct{ Header struct{ Revision string } }
	if json.NewDecoder(response.Body).Decode(&reply) == nil && reply.Header.Revision != "" {
		w.keysLock.Lock()
		defer w.keysLock.Unlock()
		w.keys = append(w.keys, key)
	}
}

func (w *witness) countDown() int32 {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	var down atomic.Int32
	var probes sync.WaitGroup
	for _, address := range addresses {
		probes.Go(func() {
			if conn, err := w.workstation.Dial(ctx, "tcp", address+":2379"); err != nil {
				down.Add(1)
			} else {
				conn.Close()
			}
		})
	}
	probes.Wait()
	return down.Load()
}

func (w *witness) acknowledged() []string {
	w.keysLock.Lock()
	defer w.keysLock.Unlock()
	return slices.Clone(w.keys)
}

func (w *witness) awaitWrites() {
	before := len(w.acknowledged())
	w.until("the cluster to take writes", func() bool { return len(w.acknowledged()) > before+20 })
}

func (w *witness) checkWrites(addresses []string) {
	keys := w.acknowledged()
	for _, address := range addresses {
		stored := strings.Fields(w.sh("etcdctl --endpoints=" + address + ":2379 get --prefix --keys-only key-"))
		for _, key := range keys {
			if _, found := slices.BinarySearch(stored, key); !found {
				w.t.Fatalf("%s has lost %s", address, key)
			}
		}
	}
}
