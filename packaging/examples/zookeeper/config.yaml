volumes:
  - name: data
    device: /dev/sdf
    tags: {Name: "zookeeper-data-{node_id}"}
    mount: /var/lib/zookeeper
    owner: zookeeper:zookeeper
hooks:
  script: /etc/nodeagent/hooks.sh
  env: {PEERS: 00=10.0.1.10 01=10.0.2.10 02=10.0.3.10}
lifecycle: {launch_hook: nodeagent-launch, terminate_hook: nodeagent-terminate}
