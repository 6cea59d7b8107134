# shellcheck shell=bash
# Hooks for an etcd member on Debian. PEERS has every member's node id, as "00 01 02", and the name of
# member 00 is etcd-00.$DOMAIN.

url() { echo "http://etcd-$1.$DOMAIN:$2"; }

# A member is "unstarted" from `etcdctl member add` until it first joins. One that has lost its data
# is not, and etcd then refuses to let it back in, since it has forgotten its votes.
was_added() {
  local peer
  for peer in $PEERS; do
    [[ $peer != "$1" ]] || continue
    if [[ $(etcdctl --command-timeout=1s --endpoints="$(url "$peer" 2379)" member list 2>/dev/null) == *"unstarted, , $(url "$1" 2380),"* ]]; then
      return 0
    fi
  done
  return 1
}

configure_cluster_node() {
  local node_id=$1 node_ip=$2 peer members=() state=new
  for peer in $PEERS; do members+=("$peer=$(url "$peer" 2380)"); done
  if [[ ! -d $MOUNT_PATH/data/member/wal ]] && was_added "$node_id"; then state=existing; fi

  # etcd reads the INITIAL settings only with an empty data directory. A returning member keeps its id.
  cat >/etc/default/etcd <<END
ETCD_NAME=$node_id
ETCD_DATA_DIR=$MOUNT_PATH/data
ETCD_LISTEN_PEER_URLS=http://$node_ip:2380
ETCD_LISTEN_CLIENT_URLS=http://$node_ip:2379,http://127.0.0.1:2379
ETCD_ADVERTISE_CLIENT_URLS=$(url "$node_id" 2379)
ETCD_INITIAL_ADVERTISE_PEER_URLS=$(url "$node_id" 2380)
ETCD_INITIAL_CLUSTER=$(IFS=, && echo "${members[*]}")
ETCD_INITIAL_CLUSTER_STATE=$state
# The others take a moment to find a member's new address. Until then it must not unseat their leader.
ETCD_PRE_VOTE=true
END

  mkdir -p /etc/systemd/system/etcd.service.d
  cat >/etc/systemd/system/etcd.service.d/nodeagent.conf <<END
[Unit]
Requires=nodeagent-volumes.service
After=nodeagent-volumes.service
[Service]
# A new cluster's first member is not ready until a second has booted.
TimeoutStartSec=0
END
  systemctl unmask etcd
  systemctl daemon-reload
  systemctl enable etcd
  systemctl restart --no-block etcd
}

# This is a linearizable read through this member, so it passes only once the member has a quorum
# and has caught up. It does not ask for every member: one broken node must not keep another out.
wait_for_healthy_cluster() {
  until etcdctl --command-timeout=2s endpoint health; do sleep 1; done
}

# A leader hands over before it stops.
drain_cluster_node() {
  systemctl stop etcd
}
