volumes:
  - {device: /dev/sdf, tags: {Name: "data-{node_id}"}, mount: /srv/data}
instance_store: {mount: /scratch}
dns: {zone_id: Z0123456789, name: "db-{node_id}.example.internal"}
files:
  - {path: /etc/db/token, source: "ssm:///db/{node_id}/token"}
  - {path: /etc/db/password, source: "secretsmanager://db/password"}
hooks:
  prepare: apt-get update && apt-get -o DPkg::Lock::Timeout=300 install -y bash
  script: /etc/nodeagent/hooks.sh
lifecycle: {launch_hook: launch}
