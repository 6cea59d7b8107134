# shellcheck shell=bash
# Hooks for a Kafka 4 node that is both a broker and a KRaft controller. PEERS has every node's id, as
# "00 01 02", and the name of node 00 is kafka-00.$DOMAIN.

# Not the mount point itself: Kafka takes every directory in here, such as lost+found, for a partition.
data=$MOUNT_PATH/data
java_args=(-cp '/opt/kafka/libs/*' -Dlog4j2.configurationFile=/etc/kafka/log4j2.properties
  # Java would keep a peer's old address for 30 s, and the lack of one for 10 s.
  -Dsun.net.inetaddr.ttl=1 -Dsun.net.inetaddr.negative.ttl=1)

# 10# keeps bash from reading "08" as octal.
broker_id() { echo $((10#$1)); }

# Runs a class as the scripts in /opt/kafka/bin do, with a JVM that starts quickly.
tool() { runuser -u kafka -- java -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dlog.level=WARN "${java_args[@]}" "$@"; }

listens() { timeout 2 bash -c ": <>/dev/tcp/$1/9092" 2>/dev/null; }

# A node that comes back empty has forgotten its votes, and could elect a controller that lacks committed metadata.
require_new_node() {
  local id=$1 peer brokers
  if compgen -G "$data/*/" >/dev/null; then
    echo "$data has logs, but no meta.properties. Restore that file; formatting would give the logs another identity." >&2
    return 1
  fi
  for peer in $PEERS; do
    listens "kafka-$peer.$DOMAIN" || continue
    brokers=$(tool org.apache.kafka.tools.ClusterTool list-endpoints --include-fenced-brokers --bootstrap-server "kafka-$peer.$DOMAIN:9092")
    if grep -q "^$id " <<<"$brokers"; then
      echo "Broker $id has run before, but has no data. If the data is lost for good, unregister the broker." >&2
      return 1
    fi
    break
  done
}

configure_cluster_node() {
  local id peer voters=()
  id=$(broker_id "$1")
  for peer in $PEERS; do voters+=("$(broker_id "$peer")@kafka-$peer.$DOMAIN:9093"); done
  mkdir -p /etc/kafka
  cat >/etc/kafka/server.properties <<END
node.id=$id
process.roles=broker,controller
broker.rack=$AVAILABILITY_ZONE
log.dirs=$data
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
advertised.listeners=PLAINTEXT://$NODEAGENT_DNS_NAME:9092,CONTROLLER://$NODEAGENT_DNS_NAME:9093
controller.listener.names=CONTROLLER
controller.quorum.voters=$(IFS=, && echo "${voters[*]}")
default.replication.factor=3
min.insync.replicas=2
# Without a quorum, the broker would exit after a minute. The other nodes may take longer than that to launch.
initial.broker.registration.timeout.ms=1800000
# A replaced peer's old address answers nothing, so give up on it soon, and look the name up again.
socket.connection.setup.timeout.ms=2000
socket.connection.setup.timeout.max.ms=4000
END
  cat >/etc/kafka/log4j2.properties <<'END'
appender.journal.type=Console
appender.journal.name=journal
appender.journal.target=SYSTEM_ERR
appender.journal.layout.type=PatternLayout
appender.journal.layout.pattern=%d %p %m%n
rootLogger.level=${sys:log.level:-INFO}
rootLogger.appenderRef.journal.ref=journal
END

  if [[ ! -e $data/meta.properties ]]; then
    require_new_node "$id"
    tool kafka.tools.StorageTool format --config /etc/kafka/server.properties --cluster-id="$CLUSTER_ID"
  fi

  cat >/etc/systemd/system/kafka.service <<END
[Unit]
Requires=nodeagent-volumes.service
After=nodeagent-volumes.service
[Service]
Type=exec
User=kafka
ExecStart=$(command -v java) $BROKER_JAVA_OPTS -XX:+ExitOnOutOfMemoryError ${java_args[*]} kafka.Kafka /etc/kafka/server.properties
LimitNOFILE=100000
SuccessExitStatus=143
# Within hooks.drain_timeout.
TimeoutStopSec=80
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable kafka
  systemctl restart kafka
}

# Fails, and prints them, while this broker is out of sync for partitions of which it is a replica.
in_sync() {
  tool org.apache.kafka.tools.TopicCommand --describe --bootstrap-server 127.0.0.1:9092 |
    awk -v this="[ ,]$1(,|\$)" -F '\t' '
      $5 ~ /^Replicas:/ && $5 ~ this && $6 !~ this { if (++behind <= 5) print "not in sync yet:" $0 }
      END { exit behind > 0 }'
}

# It does not ask for every replica: one broken node must not keep another out.
wait_for_healthy_cluster() {
  local broker
  broker=$(pgrep --oldest --full ' kafka\.Kafka ') || broker=none
  until listens 127.0.0.1 && in_sync "$(broker_id "$1")"; do
    # systemd would restart it until the timeout. Failing now lets a bad release be handed back at once.
    if [[ ! -d /proc/$broker ]]; then
      journalctl -u kafka | tail -n 20 >&2
      echo "The broker has exited." >&2
      return 1
    fi
    sleep 1
  done
}

# SIGTERM starts a controlled shutdown: the controller moves this broker's leaders away, and the broker flushes its logs.
drain_cluster_node() {
  systemctl stop kafka
}
