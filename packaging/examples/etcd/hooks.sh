# shellcheck shell=bash
# Hooks for an etcd member on Debian. PEERS has every member's node id, as "00 01 02", and the name of
# member 00 is etcd-00.$DOMAIN.

url() { echo "http://etcd-$1.$DOMAIN:$2"; }

# Prints how a member with no data must start, going by the first peer that answers. Started as new
# beside a running cluster, it could found a second one.
initial_state() {
  local node_id=$1 peer listed=
  for peer in $PEERS; do
    if [[ $peer != "$node_id" ]] && listed=$(etcdctl --command-timeout=1s --endpoints="$(url "$peer" 2379)" member list 2>/dev/null); then break; fi
  done
  case $listed in
    *"$(url "$node_id" 2379)"*)
      echo "Member $node_id has run before, but has no data. Use etcdctl to remove it and add it again." >&2
      return 1
      ;;
    *"unstarted, , $(url "$node_id" 2380)"*) echo existing ;;
    "" | *"$(url "$node_id" 2380)"*) echo new ;;
    *)
      echo "The cluster has no member $node_id. Use etcdctl to add it." >&2
      return 1
      ;;
  esac
}

configure_cluster_node() {
  local node_id=$1 node_ip=$2 peer members=() state=existing
  for peer in $PEERS; do members+=("$peer=$(url "$peer" 2380)"); done
  [[ -d $MOUNT_PATH/data/member/wal ]] || state=$(initial_state "$node_id")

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
