#cloud-config
# Installs nodeagent from its deb or rpm, and starts it. Set four things: the config, the hooks, url
# and sha256. For the bare binary, use userdata.sh.
write_files:
  - path: /etc/nodeagent/config.yaml
    permissions: "0600"
    content: |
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

  - path: /etc/nodeagent/hooks.sh
    permissions: "0600"
    content: |
      configure_cluster_node() {
        systemctl enable kafka
        systemctl start kafka
      }

      wait_for_healthy_cluster() {
        local node_ip=$2
        until (: >"/dev/tcp/$node_ip/9092") 2>/dev/null; do sleep 2; done
      }

runcmd:
  # cloud-init joins these entries into one sh script, and sees only its exit status: hence set -e.
  - |
    set -e
    url='https://example.com/nodeagent_amd64.deb'
    sha256='0000000000000000000000000000000000000000000000000000000000000000'

    retry() { for pause in 1 2 4 8 15 30 30 30; do "$@" && return; sleep "$pause"; done; "$@"; }
    if command -v apt-get >/dev/null; then
      file=/run/nodeagent.deb
      add() { apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y "$file"; }
    else
      file=/run/nodeagent.rpm
      add() { yum install -y --setopt=install_weak_deps=1 "$file"; }
    fi
    retry curl -fsSL --connect-timeout 10 --max-time 300 -o "$file" "$url"
    echo "$sha256  $file" | sha256sum --check
    retry add
    rm "$file"

    nodeagent install
    systemctl start --no-block nodeagent-volumes.service nodeagent-watch.service
    # This waits for the verdict, so that a failure shows in `cloud-init status`. A hook must
    # therefore use --no-block to start a unit that is ordered after cloud-final.service.
    systemctl start nodeagent.service
