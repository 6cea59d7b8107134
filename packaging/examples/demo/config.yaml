volumes:
  - device: /dev/sdf
    tags: {Name: "demo-data-{node_id}"}
    mount: /srv/data
  - device: /dev/sdg
    tags: {Name: "demo-log-{node_id}"}
    mount: /srv/log
    filesystem: ext4
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: demo-launch}
