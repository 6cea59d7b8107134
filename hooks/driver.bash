# shellcheck shell=bash
# Runs as: bash -c DRIVER nodeagent-hooks SCRIPT NODE_ID NODE_IP
#
# The agent is on descriptor 3. It names a function on one line, and gets the function's status back on
# another. Only that reply counts as a return: a function that exits or execs never sends it.

# Move out of the way of scripts that use low descriptors. Their code runs with this one closed.
exec 213<&3 3<&-
readonly __nodeagent_script=$1 __nodeagent_id=$2 __nodeagent_ip=$3
set --
set -Eeuo pipefail
trap '[[ $- != *e* || $BASH_SUBSHELL != 0 || -z ${BASH_SOURCE[0]-} ]] || echo "${BASH_SOURCE[0]}: line $LINENO: command failed" >&2' ERR

# Wait until the agent has recorded this process, so that it can always be found and ended.
read -r -u 213 __nodeagent_function
# shellcheck source=/dev/null
source "$__nodeagent_script" 213<&-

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
for __nodeagent_function in configure_cluster_node wait_for_healthy_cluster drain_cluster_node; do
  if builtin declare -F "$__nodeagent_function" >/dev/null; then builtin printf '%s ' "$__nodeagent_function" >&213; fi
done
builtin echo >&213

while IFS='' TMOUT='' builtin read -r -u 213 __nodeagent_function; do
  builtin set "${__nodeagent_options[@]}"
  "$__nodeagent_function" "$__nodeagent_id" "$__nodeagent_ip" 213<&-
  builtin echo "$?" >&213
done
