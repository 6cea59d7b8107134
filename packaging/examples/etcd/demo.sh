#!/bin/bash
# What `make demo-cluster` runs on the simulated workstation.
set -euo pipefail
nodes=(etcd-00 etcd-01 etcd-02)
cd /tmp

say() { printf '\n== %s\n' "$*"; }
show() { printf '\nworkstation# %s\n' "$*" && "$@"; }
fail() { echo "$*" >&2 && exit 1; }

# Writes through one node for ever, and notes the time and the key of each write that is acknowledged.
write_through() {
  local n key
  for ((n = 0; ; n++)); do
    key=key-$1-$n
    if curl -fs --connect-timeout 0.2 -m 1 -o /dev/null "http://$1.etcd.internal:2379/v3/kv/put" -d "{\"key\": \"$(printf %s "$key" | base64)\"}"; then
      echo "$EPOCHREALTIME $key" >>"$1.acknowledged"
    fi
    sleep 0.1
  done
}

# Prints each node's longest time without an acknowledged write since the given moment.
downtime() {
  local node count
  echo
  for node in "${nodes[@]}"; do
    count=$(wc -l <"$node.acknowledged")
    while (($(wc -l <"$node.acknowledged") == count)); do sleep 0.1; done
    awk -v since="$1" -v node="$node" '
      $1 > since && $1 - last > longest { longest = $1 - last }
      { last = $1 > since ? $1 : since }
      END { printf "%s: the longest pause between acknowledged writes was %.1f s\n", node, longest }' "$node.acknowledged"
  done
}

instances() { nodeagent nodes --cluster etcd | grep -o '\bi-[0-9a-f]*'; }

# Rolls out a bad release, and requires every node to end on the instance that it began on.
undoes_itself() {
  local since=$EPOCHREALTIME before code=0
  before=$(instances)
  show sim image "$1"
  show nodeagent roll --cluster etcd --rollback || code=$?
  ((code == 1)) || fail "The roll should have exited with 1, not $code."
  [[ $(instances) == "$before" ]] || fail 'The old instances should be back.'
  downtime "$since"
}

say 'A client now writes through each node, all the time'
for node in "${nodes[@]}"; do
  write_through "$node" &
  until [[ -s $node.acknowledged ]]; do sleep 0.1; done
done
show nodeagent nodes --cluster etcd

say 'A release with a typo that shows only after the handover: the old instance takes its volume back'
undoes_itself --bad-configure

say 'A release whose etcd stops after 20 s: the soak catches it, and the old instance takes its volume back'
undoes_itself --dies
show nodeagent nodes --cluster etcd

say 'A good release, with no soak to keep this short: the leader goes last'
since=$EPOCHREALTIME
show sim image
show nodeagent roll --cluster etcd --rollback --soak 0
downtime "$since"

say 'A node dies without warning'
since=$EPOCHREALTIME
show sim kill etcd-01
show sim wait
downtime "$since"
show nodeagent nodes --cluster etcd

say 'Is every acknowledged write there?'
cut -d' ' -f2 ./*.acknowledged | sort >acknowledged
for node in "${nodes[@]}"; do
  etcdctl --endpoints="$node.etcd.internal:2379" get --prefix --keys-only key- | sort >stored
  echo "$node has $(comm -12 acknowledged stored | wc -l) of $(wc -l <acknowledged) acknowledged writes"
  [[ -z $(comm -23 acknowledged stored) ]] || fail 'Writes were lost.'
done
