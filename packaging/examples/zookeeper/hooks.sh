# shellcheck shell=bash
# Hooks for a ZooKeeper server on Debian, with one volume that is owned by zookeeper:zookeeper.
# PEERS has every server's node id, as "00 01 02", and the name of server 00 is zookeeper-00.$DOMAIN.

# ZooKeeper counts from 1, and 10# keeps bash from reading "08" as octal.
server_id() { echo $((10#$1 + 1)); }

configure_cluster_node() {
  local node_id=$1 peer
  server_id "$node_id" >"$MOUNT_PATH/myid"
  {
    printf '%s\n' "dataDir=$MOUNT_PATH" clientPort=2181 tickTime=2000 initLimit=10 syncLimit=5 admin.enableServer=false
    # Its own name may still give the last instance's address, which it could not listen on.
    echo quorumListenOnAllIPs=true
    for peer in $PEERS; do echo "server.$(server_id "$peer")=zookeeper-$peer.$DOMAIN:2888:3888"; done
  } >/etc/zookeeper/conf/zoo.cfg

  cat >/etc/systemd/system/zookeeper.service <<END
[Unit]
Requires=nodeagent-volumes.service
After=nodeagent-volumes.service
[Service]
User=zookeeper
# Java would keep a peer's old address for 30 s.
Environment=SERVER_JVMFLAGS=-Dsun.net.inetaddr.ttl=1
ExecStart=/usr/share/zookeeper/bin/zkServer.sh start-foreground
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable zookeeper
  systemctl restart zookeeper
}

mode() (exec 3<>/dev/tcp/127.0.0.1/2181 && echo srvr >&3 && timeout 5 sed -n 's/^Mode: //p' <&3)

# A server reports a mode only once it is in a quorum and in sync with the leader.
wait_for_healthy_cluster() {
  until [[ $(mode 2>/dev/null) == @(leader|follower) ]]; do sleep 1; done
}

drain_cluster_node() {
  systemctl stop zookeeper
}
