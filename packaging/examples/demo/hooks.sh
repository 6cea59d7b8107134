# shellcheck shell=bash
configure_cluster_node() {
  local node_id=$1
  if [[ $NODEAGENT_VOLUME_DATA_EMPTY == true ]]; then
    echo "node $node_id is new"
    echo "written by $INSTANCE_ID at $(date -u +%T)" >/srv/data/hello
  else
    echo "node $node_id is back"
  fi
  echo "booted on $INSTANCE_ID" >>/srv/log/boots
}

wait_for_healthy_cluster() {
  test -s /srv/data/hello
}
