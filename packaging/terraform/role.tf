data "aws_partition" "current" {}

locals {
  arn = "arn:${data.aws_partition.current.partition}"

  has_volumes = length(local.volumes) > 0
  kms_keys    = sort(distinct(compact([for v in local.volumes : v.kms_key_arn])))

  # As in `nodeagent iam-policy`: a placeholder becomes a wildcard, and any other *, ? or $ is escaped.
  objects = sort(distinct([
    for location in compact(concat([var.hooks.source], var.files[*].source)) : join("", [
      for part in regexall("\\$?\\{(?:node_id|node_ip|tag:[^{}\\n]+)\\}|(?s:.)", trimprefix(location, "s3://")) :
      can(regex("^\\{.", part)) ? "*" : replace(part, "/[*?$]/", format("%s{$0}", "$$"))
    ])
  ]))

  # Those with no resource are left out.
  statements = [
    {
      Sid = "Describe"
      Action = concat(
        ["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks", "ec2:DescribeInstances", "ec2:DescribeTags"],
        local.has_volumes ? ["ec2:DescribeVolumes"] : [],
      )
      Resource = ["*"]
    },
    {
      Sid       = "Volumes"
      Action    = ["ec2:AttachVolume", "ec2:DetachVolume"]
      Resource  = local.has_volumes ? ["${local.arn}:ec2:*:*:instance/*", "${local.arn}:ec2:*:*:volume/*"] : []
      Condition = { StringEquals = { "aws:ResourceTag/${local.cluster_tag}" = var.name } }
    },
    {
      Sid       = "Lifecycle"
      Action    = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
      Resource  = ["${local.arn}:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/${var.name}-*"]
      Condition = { StringEquals = { "autoscaling:ResourceTag/${local.cluster_tag}" = var.name } }
    },
    {
      Sid      = "ReadObjects"
      Action   = ["s3:GetObject"]
      Resource = [for object in local.objects : "${local.arn}:s3:::${object}"]
    },
    # EC2 uses a volume's key on behalf of whoever attaches it.
    {
      Sid       = "GrantVolumeKeys"
      Action    = ["kms:CreateGrant"]
      Resource  = local.kms_keys
      Condition = { Bool = { "kms:GrantIsForAWSResource" = "true" } }
    },
    {
      Sid       = "UseVolumeKeys"
      Action    = ["kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"]
      Resource  = local.kms_keys
      Condition = { StringLike = { "kms:ViaService" = "ec2.*.amazonaws.com" } }
    },
  ]
}

resource "aws_iam_role" "node" {
  name_prefix = "${var.name}-"
  tags        = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "agent" {
  name = "nodeagent"
  role = aws_iam_role.node.name

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for s in local.statements : merge(s, { Effect = "Allow" }) if length(s.Resource) > 0]
  })
}

resource "aws_iam_instance_profile" "node" {
  name = aws_iam_role.node.name
  role = aws_iam_role.node.name
  tags = var.tags
}
