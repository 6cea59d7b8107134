# shellcheck shell=bash
# Copies standard input to descriptor 3, which is the agent, and to the file $LOG. It reads on until its
# input ends, whatever becomes of those two.
trap '' PIPE TERM
umask 077

# split runs this for every 4 MiB. Other relays have the log open, so it is emptied and not renamed.
# shellcheck disable=SC2016 # split's shell expands it
append='
if [ "$(stat -Lc %s "$LOG")" -ge 16777216 ]; then
  tail -c 33554432 "$LOG" >"$LOG.1"
  true >"$LOG"
fi
cat >>"$LOG" || cat >/dev/null'

# tee stops when it has no output left, hence /dev/null. In the background, the agent has nothing to reap.
{ tee /dev/null /proc/self/fd/3 | SHELL=$BASH split --bytes=4M --filter="$append"; } <&0 &
