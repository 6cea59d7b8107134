output "dns_names" {
  description = "Each node's DNS name, by node_id. Empty without dns."
  value       = local.dns_names
}

output "group_names" {
  description = "Each node's Auto Scaling group, by node_id: the arguments of `nodeagent roll`."
  value       = { for id, group in aws_autoscaling_group.node : id => group.name }
}

output "role" {
  description = "The shared role. With role_per_node, new instances do not use it: see roles."
  value       = { name = aws_iam_role.node.name, arn = aws_iam_role.node.arn }
}

output "roles" {
  description = "The role that each node launches with, by node_id, for attaching the policies that hooks need."
  value = {
    for id in keys(var.nodes) : id => {
      name = var.role_per_node ? aws_iam_role.per_node[id].name : aws_iam_role.node.name
      arn  = var.role_per_node ? aws_iam_role.per_node[id].arn : aws_iam_role.node.arn
    }
  }
}

output "userdata" {
  description = "Each node's userdata as text, by node_id. Make it a root output to see its diff in a plan."
  value       = local.userdata
}

output "volume_ids" {
  description = "Each volume's id, by NODE_ID/NAME."
  value       = { for key, volume in aws_ebs_volume.data : key => volume.id }
}
