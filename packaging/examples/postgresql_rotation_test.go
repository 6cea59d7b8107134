//go:build cluster

package examples

import (
	"encoding/json"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

type keyPair struct {
	Certificate string `json:"certificate"`
	PrivateKey  string `json:"private_key"`
}

func (b bank) storedPair() (pair keyPair) {
	var secret string
	b.Cloud.With(func() { secret = b.Cloud.Secrets["postgresql/tls"] })
	b.Check(json.Unmarshal([]byte(secret), &pair))
	return pair
}

// serves reports whether a new connection gets this certificate.
func (b bank) serves(pair keyPair) bool {
	return b.Sh("openssl s_client -starttls postgres -connect "+b.Node("00").IP+":5432 </dev/null | openssl x509") == strings.TrimSpace(pair.Certificate)
}

func TestPostgreSQLRotatesItsCertificateUnderClients(t *testing.T) {
	t.Parallel()
	b := bank{simtest.NewCluster(t, cluster.Options{Config: "postgresql/config.yaml", NodeIDs: []string{"00"}})}
	b.Edit("config.yaml", "refresh: 1m", "refresh: 1s")
	b.Check(b.Publish())
	b.Start()
	b.UntilWhole()
	b.Sh(b.client("pgbench --initialize --quiet"))
	const startTime = "SELECT pg_postmaster_start_time()"
	started, first := b.query(startTime), b.storedPair()
	if !b.serves(first) {
		t.Fatal("the server does not have the stored certificate")
	}
	// pgbench ends at its first error. With --connect, each transaction has a connection of its own.
	var clients []*sim.Process
	for _, flag := range []string{"", "--connect"} {
		clients = append(clients, b.Spawn("bash", "-c", "PGSSLMODE=require "+b.client("pgbench --no-vacuum --rate=10 --time=600 "+flag)))
	}
	awaitLoad := func() {
		before := b.transactions()
		b.Until("some load", func() bool { return b.transactions() > before+20 })
	}
	status := func() string { return b.On("00").Sh("nodeagent status") }
	awaitLoad()

	t.Log("a new pair")
	b.Sh("sim rotate secretsmanager://postgresql/tls")
	second := b.storedPair()
	b.Until("the new certificate", func() bool { return second != first && b.serves(second) })
	awaitLoad()

	t.Log("a key that does not fit")
	mismatched, err := json.Marshal(keyPair{first.Certificate, second.PrivateKey})
	b.Check(err)
	b.Cloud.With(func() { b.Cloud.Secrets["postgresql/tls"] = string(mismatched) })
	b.Until("status to show the failed reload", func() bool { return strings.Contains(status(), "server.crt has changed, and its on_change fails") })
	if !b.serves(second) {
		t.Error("the server has lost its good certificate")
	}

	t.Log("a good pair again")
	b.Sh("sim rotate secretsmanager://postgresql/tls")
	b.Until("the third certificate", func() bool { return b.serves(b.storedPair()) && !strings.Contains(status(), "on_change") })
	awaitLoad()

	for _, client := range clients {
		select {
		case <-client.Done:
			t.Errorf("a client has ended:\n%s", client.Stderr())
		default:
		}
	}
	if now := b.query(startTime); now != started {
		t.Errorf("the server started at %s, and again at %s", started, now)
	}
	if log := b.Node("00").System.Journal("postgresql-node"); strings.Count(log, "received SIGHUP") != 2 {
		t.Errorf("want one reload for each good pair:\n%s", log)
	}
}
