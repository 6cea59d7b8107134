resource "aws_iam_role" "node" {
  name_prefix        = "${var.name}-"
  assume_role_policy = local.trust_policy
  tags               = var.tags
}

resource "aws_iam_role_policy" "agent" {
  name   = "nodeagent"
  role   = aws_iam_role.node.name
  policy = local.policies["*"]
}

resource "aws_iam_instance_profile" "node" {
  name = aws_iam_role.node.name
  role = aws_iam_role.node.name
  tags = var.tags
}

# The shared role above stays beside these, since a running instance keeps the profile that it was launched with.
resource "aws_iam_role" "per_node" {
  for_each = local.nodes_with_role

  name_prefix        = substr("${var.name}-${each.key}-", 0, 38)
  assume_role_policy = local.trust_policy
  tags               = var.tags
}

resource "aws_iam_role_policy" "per_node" {
  for_each = local.nodes_with_role

  name   = "nodeagent"
  role   = aws_iam_role.per_node[each.key].name
  policy = local.policies[each.key]
}

resource "aws_iam_instance_profile" "per_node" {
  for_each = local.nodes_with_role

  name = aws_iam_role.per_node[each.key].name
  role = aws_iam_role.per_node[each.key].name
  tags = var.tags
}

locals {
  nodes_with_role = toset([for id in keys(var.nodes) : id if var.role_per_node])

  trust_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
