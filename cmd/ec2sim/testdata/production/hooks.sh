# shellcheck shell=bash
configure_cluster_node() {
  # Another value than it has, so that the test would see it change outside.
  local swappiness=$((($(</proc/sys/vm/swappiness) + 1) % 100))
  echo "$swappiness" >/proc/sys/vm/swappiness
  [[ $(</proc/sys/vm/swappiness) == "$swappiness" ]]
  echo never >/sys/kernel/mm/transparent_hugepage/enabled
  swapoff -a
  [[ $(ip -brief address show eth0) == *" $NODE_IP/"* && -d /sys/devices/system/cpu/cpu0 ]]
  [[ $(getent ahostsv4 "$NODEAGENT_DNS_NAME") == "$NODE_IP "* ]]
}

wait_for_healthy_cluster() { :; }
