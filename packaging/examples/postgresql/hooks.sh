# shellcheck shell=bash
# Hooks for one PostgreSQL server on Debian. It has a database "app", owned by the role "app".

data=/srv/pg/data/pgdata
wal=/srv/pg/wal/pg_wal
tls=/etc/postgresql-node/server

as_postgres() { runuser -u postgres -- "$@"; }

# The data directory gets its name last, so an interrupted initdb is never taken for a database.
create_database() {
  local bin=$1
  if [[ -e $wal && ! -e $data.new ]]; then
    echo "There is a log in $wal, but no database in $data. Restore a backup." >&2
    return 1
  fi
  as_postgres mkdir -p "$data.new"
  find "$data.new" -mindepth 1 -delete
  rm -rf "$wal"
  as_postgres "$bin/initdb" --pgdata="$data.new" --waldir="$wal" --data-checksums --encoding=UTF8 --locale=C.UTF-8 \
    --auth-local=peer --auth-host=scram-sha-256
  echo 'hostssl app app all scram-sha-256' >>"$data.new/pg_hba.conf"
  printf 'CREATE ROLE app LOGIN\nCREATE DATABASE app OWNER app\n' |
    as_postgres "$bin/postgres" --single -D "$data.new" -c exit_on_error=on postgres >/dev/null
  mv "$data.new" "$data"
  sync -f "$data"
}

configure_cluster_node() {
  local bin
  if [[ -e $data ]]; then
    bin=/usr/lib/postgresql/$(<"$data/PG_VERSION")/bin
  else
    bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    create_database "$bin"
  fi
  # A snapshot holds the old server's lock file, and its process id may be in use on this instance.
  systemctl is-active --quiet postgresql-node || rm -f "$data/postmaster.pid"

  cat >/etc/systemd/system/postgresql-node.service <<END
[Unit]
Description=PostgreSQL on this node's volumes
Requires=nodeagent-volumes.service
After=nodeagent-volumes.service
[Service]
User=postgres
ExecStart=$bin/postgres -D $data -c listen_addresses=* -c ssl=on -c ssl_cert_file=$tls.crt -c ssl_key_file=$tls.key
# Given a key that does not fit, PostgreSQL keeps the old pair and says so only in its log. This makes the reload fail.
ExecReload=/bin/bash -c 'diff <(openssl x509 -pubkey -noout -in $tls.crt) <(openssl pkey -pubout -in $tls.key)'
ExecReload=/bin/kill -HUP \$MAINPID
KillMode=mixed
KillSignal=SIGINT
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable --now postgresql-node
}

# Setting the password proves that recovery has ended and that the server takes writes. With \password,
# it is on no command line, and only its hash reaches the server and its log.
wait_for_healthy_cluster() {
  until pg_isready --quiet; do sleep 1; done
  local password
  password=$(</etc/nodeagent/app-password)
  printf '%s\n%s\n' "$password" "$password" | as_postgres psql --quiet -v ON_ERROR_STOP=1 -c '\password app'
}

drain_cluster_node() {
  systemctl stop postgresql-node
}
