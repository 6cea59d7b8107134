output "group_names" {
  description = "Each node's Auto Scaling group, by node_id: the arguments of `nodeagent roll`."
  value       = { for id, group in aws_autoscaling_group.node : id => group.name }
}

output "role" {
  description = "The nodes' role, for attaching the policies that hooks need."
  value       = { name = aws_iam_role.node.name, arn = aws_iam_role.node.arn }
}

output "userdata" {
  description = "Each node's userdata as text, by node_id. Make it a root output to see its diff in a plan."
  value       = local.userdata
}

output "volume_ids" {
  description = "Each volume's id, by NODE_ID/NAME."
  value       = { for key, volume in aws_ebs_volume.data : key => volume.id }
}
