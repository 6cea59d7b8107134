#!/bin/bash
# EC2 userdata that installs and starts nodeagent. Set four things: url, sha256, config and hooks.

# A .deb, an .rpm, or the bare binary. The binary needs the image to have xfsprogs or e2fsprogs.
url='https://example.com/nodeagent-linux-amd64'
# Its line in SHA256SUMS.
sha256='0000000000000000000000000000000000000000000000000000000000000000'

config() {
  cat <<'END_OF_CONFIG'
volumes:
  - device: /dev/sdf
    tags: {Name: "kafka-data-{node_id}"}
    mount: /var/lib/kafka
    owner: kafka:kafka
files:
  - path: /etc/kafka/broker.env
    content: "BROKER_ID={node_id}\n"
hooks:
  script: /etc/nodeagent/hooks.sh
lifecycle:
  launch_hook: kafka-launch
END_OF_CONFIG
}

hooks() {
  cat <<'END_OF_HOOKS'
configure_cluster_node() {
  systemctl enable kafka
  systemctl start kafka
}

wait_for_healthy_cluster() {
  local node_ip=$2
  until (: >"/dev/tcp/$node_ip/9092") 2>/dev/null; do sleep 2; done
}
END_OF_HOOKS
}

# ---- The same on every node. The Terraform module uses what follows this line. ----
set -euo pipefail

fail() {
  echo "nodeagent userdata: $*" >&2
  exit 1
}

# The network may come up late, and another package manager may hold the lock.
retry() {
  local pause
  for pause in 1 2 4 8 15 30 30 30; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

# A fresh image may have no package lists, which matters only if a dependency is missing.
install_deb() {
  export DEBIAN_FRONTEND=noninteractive
  apt-get install -y "$1" || { apt-get update && apt-get install -y "$1"; }
}

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
# The query is kept out of messages, as it may hold a signature.
source=${url%%\?*}
file=$dir/${source##*/}

retry curl -fsSL --globoff --connect-timeout 10 --max-time 300 -o "$file" --url "$url" ||
  fail "cannot fetch $source; check the URL, and this subnet's route to it"
sha256sum --check --status <<<"$sha256  $file" ||
  fail "$source does not have the SHA-256 $sha256; take the URL and the sum from the same build"

case $file in
  *.deb) retry install_deb "$file" ;;
  *.rpm) retry yum install -y "$file" ;;
  *) install -m 0755 "$file" /usr/bin/nodeagent ;;
esac || fail "cannot install $source; the cause is above"

mkdir -p /etc/nodeagent
(
  umask 077
  hooks >/etc/nodeagent/hooks.sh
  config >/etc/nodeagent/config.yaml
)
nodeagent install

systemctl start --no-block nodeagent-volumes.service nodeagent-watch.service
# This waits for the verdict, so that a failure shows in `cloud-init status`. A hook must therefore
# use --no-block to start a unit that is ordered after cloud-final.service.
systemctl start nodeagent.service || {
  journalctl --no-pager -n 30 -u nodeagent.service >&2 || true
  fail "nodeagent failed; run 'nodeagent status' for the cause and the next step"
}
