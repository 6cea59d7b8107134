#!/bin/bash
# Runs on a simulated node.
# shellcheck disable=SC2016 # the units expand their own variables
set -euo pipefail
cd /etc/systemd/system
fails() { if "$@"; then exit 1; fi; }
becomes() { until [[ $(systemctl is-active "$1") == "$2" ]]; do sleep 0.05; done; }

fails apt-get install -y no-such-package
fails touch /testdata/written
fails systemctl start missing
systemctl mask masked
[[ $(systemctl start masked) == *"is masked" ]]
fails systemctl isolate rescue.target

# A template, a drop-in, variables and a user.
cat >'echo@.service' <<'END'
[Service]
User=nobody
RuntimeDirectory=echo
Environment="ONE=a b" MANY=overridden
EnvironmentFile=/etc/default/%p
ExecStart=/bin/false
END
mkdir 'echo@.service.d'
cat >'echo@.service.d/more.conf' <<'END'
[Service]
Type=oneshot
ExecStart=
ExecStart=/bin/sh -c 'id -un >/run/echo/user'
ExecStart=/usr/bin/printf [%%s] %i ${ONE} \
  $MANY "*"
END
echo 'MANY=c d' >/etc/default/echo
systemctl start echo@x
[[ $(</run/echo/user) == nobody && $(journalctl -u echo@x) == *'[x][a b][c][d][*]' ]]

# A service that dies is restarted, and one that is stopped is not.
printf '%s\n' '[Service]' 'ExecStart=/bin/sh -c "echo $$$$ >>/run/pids; exec sleep 999"' Restart=on-failure >simple.service
systemctl enable --now simple
systemctl is-enabled simple
until [[ -s /run/pids ]]; do sleep 0.05; done
systemctl kill -s KILL simple
until [[ $(wc -l </run/pids) == 2 ]]; do sleep 0.05; done
systemctl stop simple
fails kill -0 "$(tail -n1 /run/pids)"
fails systemctl is-active simple

printf '%s\n' '[Service]' Type=forking PIDFile=/run/forked 'ExecStart=/bin/sh -c "sleep 999 & echo $! >/run/forked"' >forking.service
# As with Debian's PostgreSQL, one unit starts and stops another.
printf '%s\n' '[Unit]' PartOf=whole.service Before=whole.service >>forking.service
printf '%s\n' '[Service]' Type=oneshot ExecStart=/bin/true RemainAfterExit=yes >whole.service
mkdir whole.service.wants
ln -s ../forking.service whole.service.wants
systemctl start whole
kill -0 "$(</run/forked)"
systemctl stop whole
fails kill -0 "$(</run/forked)"

# A start waits for READY=1, and for what the unit requires.
printf '%s\n' '[Service]' Type=notify 'ExecStart=/bin/sh -c "until [ -e /run/go ]; do sleep 0.05; done; systemd-notify --no-block --ready; exec sleep 999"' >notify.service
printf '%s\n' '[Unit]' Requires=notify.service After=notify.service '[Service]' Type=oneshot 'ExecStart=/bin/rm /run/go' RemainAfterExit=yes >after.service
systemctl start --no-block after
becomes notify activating
touch /run/go
becomes after active

printf '%s\n' '[Service]' Type=notify ExecStart=/bin/false >broken.service
fails systemctl start broken
systemctl is-failed broken
echo 'all is well'
