# shellcheck shell=bash
# Hooks for a member of a MongoDB replica set. PEERS has every member's node id, as "00 01 02", and the
# name of member 00 is mongodb-00.$DOMAIN.

configure_cluster_node() {
  local node_ip=$2
  cat >/etc/mongod.conf <<END
storage: {dbPath: "$MOUNT_PATH"}
net: {bindIp: "127.0.0.1,$node_ip"}
replication: {replSetName: rs0}
# How long it may take to hand over and finish its requests when it is stopped.
setParameter: {shutdownTimeoutMillisForSignaledShutdown: 5000}
END

  cat >/etc/systemd/system/mongod.service <<END
[Unit]
Requires=nodeagent-volumes.service
After=nodeagent-volumes.service
[Service]
User=mongodb
ExecStart=/opt/mongodb/bin/mongod --config /etc/mongod.conf
LimitNOFILE=64000
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable mongod
  systemctl restart mongod
}

wait_for_healthy_cluster() {
  local node_id=$1 peer hosts=()
  for peer in $PEERS; do hosts+=("mongodb-$peer.$DOMAIN:27017"); done
  until /usr/local/bin/mongodb-member check; do
    # MongoDB refuses this unless every member answers and none is in a set. So a first member that
    # has lost its volume cannot start a second set: it copies the data from the others.
    if [[ $node_id == "${PEERS%% *}" ]]; then /usr/local/bin/mongodb-member initiate "${hosts[@]}" || true; fi
    sleep 2
  done
}

# A primary hands over before it stops.
drain_cluster_node() {
  systemctl stop mongod
}
