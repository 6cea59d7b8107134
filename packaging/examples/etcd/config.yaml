# ec2sim: --nodes 3
# What main.tf has the module write on each node, for those who bake it into an image instead.
volumes:
  - name: data
    device: /dev/sdf
    tags: {"nodeagent:cluster": etcd, "nodeagent:node_id": "{node_id}", "nodeagent:volume": data}
    mount: /var/lib/etcd
    owner: etcd:etcd
    mode: "0700"
dns:
  zone_id: Z0123456789
  name: "etcd-{node_id}.etcd.internal"
  ttl: 10s
hooks:
  prepare: |
    # Masked, or the package would start a cluster of one on this node's volume.
    systemctl mask etcd
    apt-get -o DPkg::Lock::Timeout=300 update
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y curl etcd-server etcd-client
  script: /etc/nodeagent/hooks.sh
  env: {PEERS: 00 01 02, DOMAIN: etcd.internal}
health:
  check: etcdctl --command-timeout=2s endpoint health
  leader: curl -fsS -m 2 http://127.0.0.1:2379/metrics | grep -x 'etcd_server_is_leader 1'
  every: 2s
  publish: true
lifecycle:
  group: etcd-{node_id}
  launch_hook: nodeagent-launch
  terminate_hook: nodeagent-terminate
