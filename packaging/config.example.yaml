# Every key of /etc/nodeagent/config.yaml. Copy what you need; the units start once that file exists.
# Only a volume's device, and a file's path and content, are required.
# Check it with `nodeagent validate --config PATH`.
#
# {node_id}, {node_ip} and {tag:KEY} expand in tag values, mount and file paths, content, script and
# source locations, env values and lifecycle names. Quote a value that holds one.
version: 1

node_id_tag: node_id  # the instance tag that holds this node's id (default)
# node_id: "00"       # or state it here; --node-id beats both
timeout: 30m          # for identity and volumes together (default)

imds:
  max_hop_limit: 1  # warn if the instance's hop limit is above this (default)
  enforce: false    # true: fail rather than warn

volumes:
  - name: data                            # default: the last element of mount, else of device
    device: /dev/sdf                      # the attachment name, on NVMe instances too
    tags: {Name: "kafka-data-{node_id}"}  # must match exactly one volume in this zone
    mount: /var/lib/kafka                 # leave out to attach only
    filesystem: xfs                       # xfs (default) or ext4; used only when formatting
    format: if-blank                      # (default), or never
    mkfs_options: []
    options: [noatime]
    owner: kafka:kafka                    # names or numbers
    mode: "0750"
    fstab: true                           # write a nofail line (default)
    adopt: false                          # true: accept a volume that another node has stamped

  - device: /dev/sdg
    id: vol-0123456789abcdef0  # in place of tags; with neither, whatever is attached at device
    mount: /var/log/kafka

# Written atomically, after the mounts and before the hooks.
files:
  - path: /etc/kafka/broker.env
    content: "BROKER_ID={node_id}\n"
    owner: root:root
    mode: "0644"  # (default)
  - path: /etc/kafka/banner
    content_base64: aGVsbG8K
  - path: /etc/kafka/server.properties
    source: s3://example-bucket/kafka/server.properties

hooks:
  # A bash file that defines configure_cluster_node, wait_for_healthy_cluster and, if you like,
  # drain_cluster_node. In S3, or on the root disk, such as /etc/nodeagent/hooks.sh.
  script: s3://example-bucket/kafka/hooks.sh
  sha256: ""  # if set, a script with another sum is refused
  env: {CLUSTER: "{tag:cluster}"}
  configure_timeout: 30m  # (default)
  health_timeout: 30m     # (default)
  drain_timeout: 90s      # (default)

# The agent completes only the Auto Scaling lifecycle hooks that are named here.
lifecycle:
  launch_hook: kafka-launch
  terminate_hook: kafka-drain
  group: ""         # default: the aws:autoscaling:groupName tag
  heartbeat: 20s    # (default)
  on_failure: hold  # stay up until the hook expires (default), or abandon
