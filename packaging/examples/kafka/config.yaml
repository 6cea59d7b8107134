# ec2sim: --nodes 3
# What main.tf has the module write on each node, for those who bake it into an image instead.
volumes:
  - name: data
    device: /dev/sdf
    tags: {"nodeagent:cluster": kafka, "nodeagent:node_id": "{node_id}", "nodeagent:volume": data}
    mount: /var/lib/kafka
    owner: kafka:kafka
    mode: "0700"
dns:
  zone_id: Z0123456789
  name: "kafka-{node_id}.kafka.internal"
  ttl: 10s
hooks:
  prepare: |
    id kafka &>/dev/null || useradd --system --user-group kafka
    if ! command -v java; then
      apt-get -o DPkg::Lock::Timeout=300 update
      DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y default-jre-headless
    fi
    if [[ ! -d /opt/kafka ]]; then
      release=kafka_2.13-$KAFKA_VERSION
      cd "$(mktemp -d /opt/kafka.XXXXXX)"
      curl -fsSLO --retry 5 "https://archive.apache.org/dist/kafka/$KAFKA_VERSION/$release.tgz"
      sha512sum --check <<<"$KAFKA_SHA512  $release.tgz"
      tar --no-same-owner -xzf "$release.tgz"
      mv "$release" /opt/kafka
      rm -r "$PWD"
    fi
  script: /etc/nodeagent/hooks.sh
  env:
    PEERS: 00 01 02
    DOMAIN: kafka.internal
    CLUSTER_ID: bm9kZWFnZW50LWthZmthIQ  # make your own, with kafka-storage.sh random-uuid
    KAFKA_VERSION: 4.1.2
    KAFKA_SHA512: ""                    # of the release's .tgz, from kafka.apache.org
    BROKER_JAVA_OPTS: -Xms1g -Xmx1g -XX:MaxGCPauseMillis=20
health:
  # An ApiVersions request, which must come back with its id and no error. A broker answers only once
  # it has recovered its logs and joined the cluster. This needs no other node, and starts no JVM.
  check: |
    exec 3<>/dev/tcp/127.0.0.1/9092
    printf '\0\0\0\x0a\0\x12\0\0ping\xff\xff' >&3
    head -c 10 <&3 | tail -c 6 | cmp - <(printf 'ping\0\0')
  # The controller writes this file at every election, before it acts on the result.
  leader: |
    grep -E "\"leaderId\":$((10#$NODE_ID))\b" "$MOUNT_PATH/data/__cluster_metadata-0/quorum-state"
  every: 2s
  publish: true
lifecycle:
  group: kafka-{node_id}
  launch_hook: nodeagent-launch
  terminate_hook: nodeagent-terminate
