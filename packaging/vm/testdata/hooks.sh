# shellcheck shell=bash
configure_cluster_node() {
  echo configure >>"/var/log/calls-$INSTANCE_ID"
  if [[ $NODEAGENT_VOLUME_DATA_EMPTY == true ]]; then
    echo "$NODEAGENT_VOLUME_DATA_ID" >/srv/data/volume
    echo "$NODEAGENT_VOLUME_LOG_ID" >/srv/log/volume
  fi
  sleep infinity &
  echo $! >/run/hook-daemon.pid
  systemctl enable db
  systemctl start db
}

wait_for_healthy_cluster() {
  echo health >>"/var/log/calls-$INSTANCE_ID"
  systemctl is-active db
}

drain_cluster_node() {
  systemctl stop db
}
