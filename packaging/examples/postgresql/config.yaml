# ec2sim: --nodes 1
# PostgreSQL on Debian, with its data and its write-ahead log on two volumes.
volumes:
  - name: data
    device: /dev/sdf
    tags: {"nodeagent:cluster": postgresql, "nodeagent:node_id": "{node_id}", "nodeagent:volume": data}
    mount: /srv/pg/data
    owner: postgres:postgres
    mode: "0700"
  - name: wal
    device: /dev/sdg
    tags: {"nodeagent:cluster": postgresql, "nodeagent:node_id": "{node_id}", "nodeagent:volume": wal}
    mount: /srv/pg/wal
    owner: postgres:postgres
    mode: "0700"
files:
  - {path: /etc/nodeagent/app-password, source: "ssm:///postgresql/app-password"}
  # One secret holds both, so that they change together. The reload keeps every connection.
  - path: /etc/postgresql-node/server.crt
    source: secretsmanager://postgresql/tls
    json_key: certificate
    owner: postgres:postgres
    refresh: 1m
    on_change: systemctl reload postgresql-node
  - path: /etc/postgresql-node/server.key
    source: secretsmanager://postgresql/tls
    json_key: private_key
    owner: postgres:postgres
    refresh: 1m
    on_change: systemctl reload postgresql-node
hooks:
  prepare: |
    # Without this, the package would make a database on the root disk.
    mkdir -p /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/nodeagent.conf
    apt-get -o DPkg::Lock::Timeout=300 update
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y postgresql
  script: /etc/nodeagent/hooks.sh
health:
  check: pg_isready -h "$NODE_IP"
  publish: true
backup:
  every: 6h
  keep: 28
  # A set is consistent without this. The checkpoint only shortens the recovery after a restore.
  before: runuser -u postgres -- psql -c CHECKPOINT
lifecycle:
  group: postgresql-{node_id}
  launch_hook: nodeagent-launch
  terminate_hook: nodeagent-terminate
