# Every key of /etc/nodeagent/config.yaml. Copy what you need; the units start once that file exists.
# Every section is optional, and a feature is off without its section.
# Check it with `nodeagent validate --config PATH`.
#
# {node_id}, {node_ip} and {tag:KEY} expand in tag values, mount and file paths, content, script and
# source locations, json_key, env values, lifecycle names and the DNS name. Quote a value that holds one.
# prepare, check, leader, on_change, before and after are bash commands: use "$NODE_ID" and "$NODE_IP" there.
version: 1

node_id_tag: node_id  # the instance tag that holds this node's id (default)
# node_id: "00"       # or state it here; --node-id overrides both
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

# The instance's local NVMe disks, as a RAID 0 if there are several. A stop or a replacement empties them.
instance_store:
  mount: /scratch  # filesystem, mkfs_options, options, owner and mode are as for a volume
  required: true   # (default); false: carry on if this instance type has none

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
  - path: /etc/kafka/password
    source: "ssm:///kafka/{node_id}/password"  # a secret's default mode is 0600
  - path: /etc/kafka/server.key
    source: secretsmanager://kafka/key         # a name or an ARN
    json_key: private_key                      # one top-level value of a JSON source
    refresh: 5m                                # `watch` fetches it again this often
    on_change: /etc/kafka/reload-keys          # runs after the content has changed; reload, do not restart

hooks:
  # Runs once on each instance, before the volumes are needed.
  prepare: |
    apt-get update
    apt-get install -y default-jre-headless
  prepare_timeout: 30m  # (default)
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

# `nodeagent watch` checks the volumes, and runs this check, for as long as the node lives.
health:
  check: nc -z "$NODE_IP" 9092
  leader: ""        # a command that succeeds on the leader, which `roll` replaces last
  every: 10s        # (default)
  timeout: 10s      # (default)
  failures: 3       # in a row, to count as unhealthy (default); one pass clears it
  publish: false    # true: keep the instance tag nodeagent:status, for `nodes` and `roll`
  metrics_file: ""  # such as /run/node_exporter/nodeagent.prom

# Snapshots of all the volumes at one instant.
backup:
  every: 6h        # without it, only `nodeagent backup` makes a set
  at: "03:00"      # one of the times of the schedule, in UTC
  keep: 28         # the newest scheduled sets; with no keep key at all, nothing is ever deleted
  keep_daily: 14   # and the newest set of each of this many days,
  keep_weekly: 8   # weeks
  keep_monthly: 6  # and months
  before: ""       # such as psql -c CHECKPOINT
  after: ""        # runs whenever before has started
  timeout: 2m      # for each of the two (default)
  copy:            # each complete scheduled set, to another region
    region: us-west-2
    kms_key: alias/backups  # in that region; default: its default key for EBS
    keep: 7                 # without it, no copy is ever deleted

# A Route 53 record that follows the node from instance to instance.
dns:
  zone_id: Z0123456789
  name: "kafka-{node_id}.example.internal"
  ttl: 10s  # (default)
