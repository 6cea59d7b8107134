locals {
  volumes = merge([
    for id, node in var.nodes : { for v in node.volumes : "${id}/${v.name}" => merge(v, { node_id = id }) }
  ]...)

  # The agent finds a volume by these tags. Unlike an id, they are known when the userdata is planned.
  volume_selectors = {
    for key, v in local.volumes :
    key => { (local.cluster_tag) = var.name, "nodeagent:node_id" = v.node_id, "nodeagent:volume" = v.name }
  }
}

resource "aws_ebs_volume" "data" {
  for_each = local.volumes

  availability_zone = data.aws_subnet.node[each.value.node_id].availability_zone
  size              = each.value.size
  type              = each.value.type
  iops              = each.value.iops
  throughput        = each.value.throughput
  snapshot_id       = each.value.snapshot_id
  encrypted         = true
  kms_key_id        = each.value.kms_key_arn
  tags              = merge({ Name = "${var.name}-${each.value.node_id}-${each.value.name}" }, var.tags)

  lifecycle {
    prevent_destroy = true
    ignore_changes = [
      # Backup tools add tags, and an imported volume cannot be encrypted in place.
      tags, tags_all, encrypted,
      # They say how a volume began, and differ in one that `nodeagent restore` made.
      snapshot_id, volume_initialization_rate,
    ]
  }
}

locals {
  unused_snapshots = [
    for key, volume in aws_ebs_volume.data : key
    if local.volumes[key].snapshot_id != null && local.volumes[key].snapshot_id != volume.snapshot_id && !can(volume.tags["nodeagent:restored-from"])
  ]
}

check "snapshots_are_used" {
  assert {
    condition     = length(local.unused_snapshots) == 0
    error_message = "The volumes ${join(", ", local.unused_snapshots)} were not made from their snapshot_id, and setting it restores nothing. Follow \"Restoring another tool's snapshot\" in the module's README, or remove it."
  }
}

# Keeps our own tags current, one by one. It also puts them on an imported volume, and takes them off
# a retired one, which would otherwise be found beside its successor.
resource "aws_ec2_tag" "volume" {
  for_each = merge([
    for volume, selector in local.volume_selectors : {
      for key, value in merge(var.tags, selector) : "${volume}/${key}" => { volume = volume, key = key, value = value }
    }
  ]...)

  resource_id = aws_ebs_volume.data[each.value.volume].id
  key         = each.value.key
  value       = each.value.value
}
