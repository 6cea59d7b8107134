# What main.tf has the module write on each node, for those who bake it into an image instead.
volumes:
  - name: data
    device: /dev/sdf
    tags: {"nodeagent:cluster": etcd, "nodeagent:node_id": "{node_id}", "nodeagent:volume": data}
    mount: /var/lib/etcd
    owner: etcd:etcd
    mode: "0700"
hooks:
  script: /etc/nodeagent/hooks.sh
  env: {PEERS: 00=10.0.1.10 01=10.0.2.10 02=10.0.3.10}
lifecycle:
  group: etcd-{node_id}
  launch_hook: nodeagent-launch
  terminate_hook: nodeagent-terminate
