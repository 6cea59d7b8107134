# shellcheck shell=bash
# Hooks for an etcd member on Debian. PEERS lists every member, as "00=10.0.1.10 01=10.0.2.10 ...".

install_etcd() {
  # Masked, or the package would start a cluster of one on this node's volume.
  systemctl mask etcd
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y etcd-server etcd-client
}

configure_cluster_node() {
  local node_id=$1 node_ip=$2 peer members=()
  command -v etcd >/dev/null || install_etcd
  # The user etcd exists now, perhaps with other ids than on the last image. This gives it the volume.
  nodeagent attach

  for peer in $PEERS; do members+=("${peer%%=*}=http://${peer#*=}:2380"); done
  # etcd reads the INITIAL settings only with an empty data directory. A returning member keeps its id.
  cat >/etc/default/etcd <<END
ETCD_NAME=$node_id
ETCD_DATA_DIR=$MOUNT_PATH/data
ETCD_LISTEN_PEER_URLS=http://$node_ip:2380
ETCD_LISTEN_CLIENT_URLS=http://$node_ip:2379,http://127.0.0.1:2379
ETCD_ADVERTISE_CLIENT_URLS=http://$node_ip:2379
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://$node_ip:2380
ETCD_INITIAL_CLUSTER=$(IFS=, && echo "${members[*]}")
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
  until ETCDCTL_API=3 etcdctl --command-timeout=2s endpoint health; do sleep 1; done
}

# A leader hands over before it stops.
drain_cluster_node() {
  systemctl stop etcd
}
