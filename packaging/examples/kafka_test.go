//go:build cluster

package examples

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/cluster"
	"nodeagent/cmd/ec2sim/sim"
	"nodeagent/cmd/ec2sim/simtest"
)

const (
	smallJVM  = "-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
	kafkaJava = "java " + smallJVM + " -Dsun.net.inetaddr.ttl=1 -Dlog4j2.level=OFF -cp '/opt/kafka/libs/*' "
	kafkaTool = kafkaJava + "org.apache.kafka.tools."
	brokers   = " --bootstrap-server kafka-00.kafka.internal:9092,kafka-01.kafka.internal:9092,kafka-02.kafka.internal:9092"
)

var (
	acknowledgedRecord = regexp.MustCompile(`"producer_send_success".*"value":"(\d+)"`)
	inSyncSet          = regexp.MustCompile(`"isr":\[([\d,]*)\]`)
)

// A kafka is the example with one topic, to which a producer on the workstation writes all the time.
type kafka struct {
	*simtest.Cluster
	producer *sim.Process
}

func startKafka(t *testing.T) kafka {
	installed := os.Getenv("KAFKA")
	if installed == "" {
		t.Fatal("KAFKA is not set; run this test with `make test-cluster`, which fetches the jars")
	}
	c := simtest.NewCluster(t, cluster.Options{Config: "kafka/config.yaml", Shares: map[string]string{"/opt/kafka": installed}})
	c.Edit("config.yaml", "-Xms1g -Xmx1g -XX:MaxGCPauseMillis=20", smallJVM)
	c.Check(c.Publish())
	c.Start()
	c.UntilWhole()
	// The topic takes its three replicas and its minimum of two from the example's settings.
	if topic := c.Sh(kafkaTool + "TopicCommand --create --topic records --partitions 6" + brokers + "; " + kafkaTool + "TopicCommand --describe" + brokers); !regexp.MustCompile(`ReplicationFactor: 3\s.*min.insync.replicas=2`).MatchString(topic) {
		t.Fatalf("the topic is:\n%s", topic)
	}
	// It sets retries to 0 unless told otherwise.
	c.Write("/root/producer.properties", "retries=2147483647\nrequest.timeout.ms=5000\nsocket.connection.setup.timeout.ms=2000\n")
	k := kafka{c, c.Spawn("bash", "-c", "exec "+kafkaTool+"VerifiableProducer --topic records --acks -1 --throughput 20 --producer.config /root/producer.properties"+brokers)}
	k.awaitRecords()
	return k
}

func (k kafka) acknowledged() (values []string) {
	for _, match := range acknowledgedRecord.FindAllStringSubmatch(k.producer.Stdout(), -1) {
		values = append(values, match[1])
	}
	return values
}

func (k kafka) awaitRecords() {
	before := len(k.acknowledged())
	k.Until("the cluster to take records", func() bool { return len(k.acknowledged()) > before+20 })
}

// requireMinimumKept reads the controllers' log, which has every change of an in-sync set, however brief.
func (k kafka) requireMinimumKept(leastChanges int) {
	log := k.On("00").Sh(kafkaJava + "kafka.tools.DumpLogSegments --cluster-metadata-decoder --files /var/lib/kafka/data/__cluster_metadata-0/00000000000000000000.log")
	sets := inSyncSet.FindAllStringSubmatch(log, -1)
	if len(sets) < leastChanges {
		k.Fatalf("the log has %d changes of an in-sync set, want at least %d", len(sets), leastChanges)
	}
	for _, set := range sets {
		if !strings.Contains(set[1], ",") {
			k.Fatalf("an in-sync set fell to [%s]", set[1])
		}
	}
}

// loseDataAndRejoin has the steps in the example's README.
func (k kafka) loseDataAndRejoin() {
	lost := k.On("02")
	lost.Sh("systemctl stop kafka; rm -r /var/lib/kafka/data")
	inSync := k.On("00").Spawn("bash", "-euo", "pipefail", "-c", ". /run/nodeagent/env; . /etc/nodeagent/hooks.sh; in_sync 0 || exit 9; in_sync 2")
	if k.Exits(1, inSync); !strings.Contains(inSync.Stdout(), "not in sync yet") {
		k.Fatalf("the health function does not name the partitions:\n%s%s", inSync.Stdout(), inSync.Stderr())
	}
	k.Until("only that node to be unhealthy", func() bool {
		nodes := k.Spawn("nodeagent", "nodes", "--cluster", "kafka")
		return k.Wait(nodes) == 1 && regexp.MustCompile(`(?s)kafka-00 .* healthy.*kafka-01 .* healthy.*kafka-02 .* unhealthy`).MatchString(nodes.Stdout())
	})
	if log := k.Exits(5, lost.Spawn("nodeagent", "run", "--rerun-hooks")); !strings.Contains(log, "Broker 2 has run before") {
		k.Fatalf("the hook does not refuse the empty node:\n%s", log)
	}
	k.Sh(kafkaTool + "ClusterTool unregister --id 2" + brokers)
	lost.Sh("nodeagent run")
	k.awaitRecords()
}

func TestKafkaLosesNoRecord(t *testing.T) {
	k := startKafka(t)
	controller := k.Sh(kafkaTool + "MetadataQuorumCommand" + brokers + ` describe --status | awk '/^LeaderId:/ {print "kafka-0" $2}'`)
	requireLeader(k.Cluster, controller)

	t.Log("a good release")
	old := k.Serving()
	t.Log(replacing(k.Cluster, 3, "sim image; nodeagent roll --cluster kafka --rollback --soak 0"))
	requireReplacedLast(k.Cluster, controller)
	for _, n := range old {
		if !strings.Contains(n.System.Journal("kafka"), "The controller has asked us to exit controlled shutdown") {
			t.Errorf("%s had no controlled shutdown", n.Group.Name)
		}
	}
	k.awaitRecords()

	t.Log("a release whose broker does not start")
	k.Edit("hooks.sh", "min.insync.replicas=2", "min.insync.replicas=two")
	booted := len(k.Nodes())
	t.Log(replacing(k.Cluster, 0, "sim image; code=0; nodeagent roll --cluster kafka --rollback --soak 0 || code=$?; [[ $code == 1 ]]"))
	if newcomers := k.Nodes()[booted:]; len(newcomers) != 1 || !strings.Contains(newcomers[0].System.Journal("nodeagent"), "The broker has exited") {
		t.Fatalf("%d instances have booted, want one whose broker exited", len(newcomers))
	}
	k.Edit("hooks.sh", "min.insync.replicas=two", "min.insync.replicas=2")
	k.Sh("sim image; nodeagent nodes --cluster kafka")
	k.awaitRecords()
	// Each of the six partitions was made, and has lost and regained a replica four times.
	k.requireMinimumKept(6 * (1 + 2*4))

	t.Log("the controller is killed")
	replacing(k.Cluster, 1, "sim kill "+awaitLeader(k.Cluster))
	k.awaitRecords()

	t.Log("a node loses its data")
	k.loseDataAndRejoin()

	k.Check(k.producer.Kill())
	values := k.acknowledged()
	count := k.Sh(kafkaTool + "GetOffsetShell --topic records" + brokers + ` | awk -F : '{n += $3} END {print n}'`)
	requireAll(k.Cluster, "the topic", k.Sh(kafkaTool+"consumer.ConsoleConsumer --topic records --from-beginning --max-messages "+count+brokers), values)
	t.Logf("%d records were acknowledged, and none lost; %d failed", len(values), strings.Count(k.producer.Stdout(), "producer_send_error"))
}
