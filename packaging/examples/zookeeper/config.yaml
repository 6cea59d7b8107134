# ec2sim: --nodes 3
volumes:
  - name: data
    device: /dev/sdf
    tags: {Name: "zookeeper-data-{node_id}"}
    mount: /var/lib/zookeeper
    owner: zookeeper:zookeeper
dns:
  zone_id: Z0123456789
  name: "zookeeper-{node_id}.zookeeper.internal"
hooks:
  prepare: |
    apt-get -o DPkg::Lock::Timeout=300 update
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y zookeeper
  script: /etc/nodeagent/hooks.sh
  env: {PEERS: 00 01 02, DOMAIN: zookeeper.internal}
health:
  check: |
    exec 3<>/dev/tcp/127.0.0.1/2181
    echo srvr >&3
    grep -E '^Mode: (leader|follower)' <&3
  leader: |
    exec 3<>/dev/tcp/127.0.0.1/2181
    echo srvr >&3
    grep '^Mode: leader' <&3
  every: 5s
  publish: true
lifecycle: {launch_hook: nodeagent-launch, terminate_hook: nodeagent-terminate}
