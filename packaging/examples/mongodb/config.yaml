# ec2sim: --nodes 3
volumes:
  - name: data
    device: /dev/sdf
    tags: {Name: "mongodb-data-{node_id}"}
    mount: /srv/mongodb
    owner: mongodb:mongodb
    mode: "0700"
dns:
  zone_id: Z0123456789
  name: "mongodb-{node_id}.mongodb.internal"
files:
  - {path: /usr/local/bin/mongodb-member, source: "s3://example-bucket/mongodb/member.py", mode: "0755"}
hooks:
  prepare: |
    id mongodb &>/dev/null || useradd --system --user-group mongodb
    [[ -x /opt/mongodb/bin/mongod ]] || micromamba create -y -p /opt/mongodb -c conda-forge mongodb=8.0 pymongo
  script: /etc/nodeagent/hooks.sh
  env: {PEERS: 00 01 02, DOMAIN: mongodb.internal}
health:
  check: /usr/local/bin/mongodb-member check
  leader: /usr/local/bin/mongodb-member leader
  publish: true
lifecycle: {launch_hook: nodeagent-launch, terminate_hook: nodeagent-terminate}
