data "aws_default_tags" "provider" {}

data "aws_subnet" "node" {
  for_each = var.nodes
  id       = each.value.subnet_id
}

# A template must name the root volume as its image does, or it adds a second volume.
data "aws_ami" "node" {
  for_each = { for id, image in local.images : id => image if var.root_volume != null }

  include_deprecated = true

  filter {
    name   = "image-id"
    values = [each.value]
  }
}

locals {
  images = { for id, node in var.nodes : id => coalesce(node.image_id, var.image_id) }

  # Whether the next instance gets the node's own interface.
  fixed = { for id, node in var.nodes : id => node.private_ip != null && !node.release_private_ip }


  cluster_tag   = "nodeagent:cluster"
  interface_tag = "nodeagent:group"

  # The provider gives its default tags to neither groups nor their instances.
  shared_tags = merge(data.aws_default_tags.provider.tags, var.tags)
  forbidden_tag_keys = [
    for key in keys(local.shared_tags) : key
    if !can(regex("^[A-Za-z0-9+=.,_:@-]+$", key)) || contains([".", "..", "_index"], key)
  ]
  node_tags = {
    for id in keys(var.nodes) :
    id => merge({ Name = "${var.name}-${id}" }, local.shared_tags, { node_id = id, (local.cluster_tag) = var.name })
  }

  # The agent's heartbeats restart the timeout, so it has to cover only the boot and the download.
  # It is also how long a failed node stays up to be inspected.
  launch_hook = {
    name       = "nodeagent-launch"
    transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
    result     = "ABANDON"
    timeout    = 900
  }
  terminate_hook      = var.terminate_hook || var.surge
  terminate_hook_name = "nodeagent-terminate"
}

resource "aws_network_interface" "node" {
  for_each = { for id, node in var.nodes : id => node if node.private_ip != null }

  subnet_id       = each.value.subnet_id
  private_ips     = [each.value.private_ip]
  security_groups = var.security_group_ids
  tags            = merge({ Name = "${var.name}-${each.key}" }, var.tags, { (local.interface_tag) = "${var.name}-${each.key}" })
}

# An interface that this module made for a private_ip that is no longer set, and that an instance still has.
data "aws_network_interfaces" "left_behind" {
  for_each = { for id, node in var.nodes : id => node if node.private_ip == null }

  tags = { (local.interface_tag) = "${var.name}-${each.key}" }

  filter {
    name   = "status"
    values = ["in-use"]
  }

  lifecycle {
    postcondition {
      condition     = length(self.ids) == 0
      error_message = "An instance of node ${each.key} still uses ${join(", ", self.ids)}, and EC2 cannot detach a primary interface. Put private_ip back with release_private_ip = true, apply, and roll the node. Then remove both."
    }
  }
}

resource "aws_launch_template" "node" {
  for_each = var.nodes

  name                   = "${var.name}-${each.key}"
  image_id               = local.images[each.key]
  instance_type          = coalesce(each.value.instance_type, var.instance_type)
  key_name               = var.key_name
  user_data              = base64encode(local.userdata[each.key])
  update_default_version = true

  iam_instance_profile {
    arn = var.role_per_node ? aws_iam_instance_profile.per_node[each.key].arn : aws_iam_instance_profile.node.arn
  }

  dynamic "block_device_mappings" {
    for_each = var.root_volume[*]
    iterator = root
    content {
      device_name = data.aws_ami.node[each.key].root_device_name
      ebs {
        volume_size           = root.value.size
        volume_type           = root.value.type
        encrypted             = root.value.encrypted ? true : null
        kms_key_id            = root.value.kms_key_arn
        delete_on_termination = true
      }
    }
  }

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = var.http_put_response_hop_limit
    instance_metadata_tags      = "enabled"
  }

  network_interfaces {
    device_index          = 0
    network_interface_id  = local.fixed[each.key] ? aws_network_interface.node[each.key].id : null
    security_groups       = local.fixed[each.key] ? null : var.security_group_ids
    delete_on_termination = !local.fixed[each.key]
  }

  # Here as well as on the group, so that a changed tag makes a new version for `nodeagent roll` to find.
  tag_specifications {
    resource_type = "instance"
    tags          = local.node_tags[each.key]
  }

  lifecycle {
    precondition {
      condition     = !var.surge || !local.fixed[each.key]
      error_message = "A surge runs two instances of node ${each.key} at once, and only one can have its private_ip. Set dns and the node's release_private_ip, or turn surge off."
    }

    precondition {
      condition     = var.prepare == null || var.hooks.prepare == null
      error_message = "Both prepare and hooks.prepare are set, and they are the same setting. Keep one."
    }

    # Either of these faults would otherwise stop a launch, when the old instance is already gone.
    precondition {
      condition     = length(local.forbidden_tag_keys) == 0
      error_message = "EC2 launches no instance with metadata tags and the tag keys ${jsonencode(local.forbidden_tag_keys)}. Rename them, in tags or in the provider's default_tags: use letters, digits and + - = . , _ : @, and none of \".\", \"..\" and \"_index\"."
    }

    precondition {
      condition     = local.userdata_bytes[each.key] <= 16384
      error_message = "The userdata of node ${each.key} is ${local.userdata_bytes[each.key]} bytes, and EC2 takes 16384. Move the hook script or large files to S3, and give their source."
    }
  }
}

resource "aws_autoscaling_group" "node" {
  for_each = var.nodes

  name             = "${var.name}-${each.key}"
  min_size         = 1
  max_size         = var.surge ? 2 : 1
  desired_capacity = 1

  target_group_arns = var.target_group_arns
  enabled_metrics   = local.alarms ? ["GroupInServiceInstances"] : null

  # Auto Scaling takes a zone, not a subnet, when the template names an existing interface.
  availability_zones  = local.fixed[each.key] ? [data.aws_subnet.node[each.key].availability_zone] : null
  vpc_zone_identifier = local.fixed[each.key] ? null : [each.value.subnet_id]

  # A node may be healthy only once its peers are up, so no group waits for its own.
  wait_for_capacity_timeout = "0"

  launch_template {
    id      = aws_launch_template.node[each.key].id
    version = aws_launch_template.node[each.key].latest_version
  }

  # Only a hook made with the group holds the group's first instance.
  initial_lifecycle_hook {
    name                 = local.launch_hook.name
    lifecycle_transition = local.launch_hook.transition
    default_result       = local.launch_hook.result
    heartbeat_timeout    = local.launch_hook.timeout
  }

  dynamic "tag" {
    for_each = local.node_tags[each.key]
    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = true
    }
  }

  lifecycle {
    ignore_changes = [
      # A change there would replace every group at once. aws_autoscaling_lifecycle_hook.launch makes it in place.
      initial_lifecycle_hook,
      # `nodeagent roll --surge` raises it to 2, and an apply meanwhile must not end either instance.
      desired_capacity,
    ]
  }

  depends_on = [aws_iam_role_policy.agent, aws_iam_role_policy.per_node, aws_ec2_tag.volume, aws_route53_record.node]
}

resource "aws_autoscaling_lifecycle_hook" "launch" {
  for_each = var.nodes

  autoscaling_group_name = aws_autoscaling_group.node[each.key].name
  name                   = local.launch_hook.name
  lifecycle_transition   = local.launch_hook.transition
  default_result         = local.launch_hook.result
  heartbeat_timeout      = local.launch_hook.timeout
}

resource "aws_autoscaling_lifecycle_hook" "terminate" {
  for_each = { for id, node in var.nodes : id => node if local.terminate_hook }

  autoscaling_group_name = aws_autoscaling_group.node[each.key].name
  name                   = local.terminate_hook_name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  default_result         = "CONTINUE"
  # Short, since a dead instance keeps its volumes for this long. A live agent heartbeats.
  heartbeat_timeout = 120
}
