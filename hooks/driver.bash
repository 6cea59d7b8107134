# shellcheck shell=bash
# Runs as: bash -c DRIVER nodeagent-hooks SCRIPT NODE_ID NODE_IP AGENT_PID REQUESTS_FD REPLIES_FD
#
# The agent names a function on one pipe, and gets the function's status back on another. Only that reply
# counts as a return: a function that exits or execs never sends it.
#
# The pipes are the agent's descriptors, and are opened through /proc for one line at a time. So while the
# script runs, bash holds none that the script could write to, close or pass on.

readonly __nodeagent_script=$1 __nodeagent_id=$2 __nodeagent_ip=$3 __nodeagent_pid=$4
readonly __nodeagent_requests=/proc/$4/fd/$5 __nodeagent_replies=/proc/$4/fd/$6
set --
set -Eeuo pipefail
trap '[[ $- != *e* || $BASH_SUBSHELL != 0 || -z ${BASH_SOURCE[0]-} ]] || echo "${BASH_SOURCE[0]}: line $LINENO: command failed" >&2' ERR

# Once the agent has died, its pid may belong to any process.
__nodeagent_is_parent() {
  IFS=' ' TMOUT='' builtin read -r _ _ _ __nodeagent_parent _ </proc/$$/stat && [[ $__nodeagent_parent == "$__nodeagent_pid" ]]
}
__nodeagent_receive() {
  __nodeagent_is_parent && IFS='' TMOUT='' builtin read -r __nodeagent_function <"$__nodeagent_requests"
}
__nodeagent_reply() {
  if __nodeagent_is_parent; then builtin printf '\nreply %s\n' "$1" >>"$__nodeagent_replies"; fi
}

# Wait until the agent has recorded this process, so that it can always be found and ended.
__nodeagent_receive || exit
# shellcheck source=/dev/null
source "$__nodeagent_script"

# Each function starts with the options that the script's top level left, on a first run as on a retry.
__nodeagent_options=()
for __nodeagent_option in errexit errtrace nounset pipefail; do
  if [[ -o $__nodeagent_option ]]; then
    __nodeagent_options+=(-o "$__nodeagent_option")
  else
    __nodeagent_options+=(+o "$__nodeagent_option")
  fi
done

# The first reply lists the functions that the script defines.
__nodeagent_defined=
for __nodeagent_function in configure_cluster_node wait_for_healthy_cluster drain_cluster_node; do
  if builtin declare -F "$__nodeagent_function" >/dev/null; then __nodeagent_defined+="$__nodeagent_function "; fi
done
__nodeagent_reply "$__nodeagent_defined"

while __nodeagent_receive; do
  builtin set "${__nodeagent_options[@]}"
  "$__nodeagent_function" "$__nodeagent_id" "$__nodeagent_ip"
  __nodeagent_reply "$?"
done
