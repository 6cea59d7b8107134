volumes:
  - device: /dev/sdf
    tags: {Name: "data-{node_id}"}
    mount: /srv/data
  # At a reboot systemd mounts the first volume, and only the agent can mount this one.
  - device: /dev/sdg
    tags: {Name: "log-{node_id}"}
    mount: /srv/log
    filesystem: ext4
    fstab: false
hooks:
  script: /etc/nodeagent/hooks.sh
  prepare: echo prepare >>"/var/log/calls-$INSTANCE_ID"
health:
  check: |
    test -s /run/check-cgroup || cat /proc/self/cgroup >/run/check-cgroup
    systemctl is-active db
  every: 5s
  timeout: 2m
  failures: 2
lifecycle: {launch_hook: launch, terminate_hook: drain}
