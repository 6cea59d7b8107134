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
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: launch, terminate_hook: drain}
