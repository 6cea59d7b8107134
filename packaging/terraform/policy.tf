data "aws_partition" "current" {}

locals {
  arn = "arn:${data.aws_partition.current.partition}"

  # Each policy's nodes. Its key is a node's id, or "*" for the shared role.
  scopes = merge({ "*" = keys(var.nodes) }, { for id in local.nodes_with_role : id => [id] })

  scope_volumes = { for scope, ids in local.scopes : scope => [for key, v in local.volumes : key if contains(ids, v.node_id)] }

  locations = compact(concat([var.hooks.source], var.files[*].source))

  # What {node_id} means in each policy. A * would also match the "prod-00" of another cluster's "kafka-prod-00", so
  # the ids are listed. Where that list would not fit in a policy, a ? stands for each character of an id.
  characters_per_id = 4 * (length(var.name) + 12) + sum(concat([0], [for l in local.locations : length(l) + 50 if strcontains(l, "{node_id}")]))
  id_patterns = {
    for scope, ids in local.scopes :
    scope => scope != "*" || length(ids) * local.characters_per_id <= 4000 ? ids : distinct([for id in ids : replace(id, "/./", "?")])
  }
  group_patterns = { for scope, ids in local.id_patterns : scope => [for id in ids : "${var.name}-${id}"] }

  # As in `nodeagent iam-policy`: another placeholder becomes a wildcard, and any other *, ? or $ is escaped.
  iam_escape = format("%s{$0}", "$$")
  sources = {
    for scope, ids in local.id_patterns : scope => sort(distinct(flatten([
      for location in local.locations : [for id in ids : join("", [
        for part in regexall("\\$?\\{(?:node_id|node_ip|tag:[^{}\\n]+)\\}|(?s:.)", location) :
        part == "{node_id}" ? id : can(regex("^\\{.", part)) ? "*" : replace(part, "/[*?$]/", local.iam_escape)
      ])]
    ])))
  }
  source_names = {
    for scope, sources in local.sources : scope => {
      for scheme in ["s3", "ssm", "secretsmanager"] :
      scheme => [for source in sources : trimprefix(source, "${scheme}://") if startswith(source, "${scheme}://")]
    }
  }
  # A parameter under this path stands for a secret, and needs access to that too.
  secret_reference = "/aws/reference/secretsmanager/"
  version_suffix   = "/:[\\w.-]+$/"
  secret_names = {
    for scope, names in local.source_names : scope => concat(names.secretsmanager, [
      for name in [for p in names.ssm : trimprefix(p, local.secret_reference) if startswith(p, local.secret_reference)] :
      startswith(name, "arn:") ? name : replace(name, local.version_suffix, "")
    ])
  }

  agent_objects = local.agent_in_s3 ? [replace(trimprefix(var.agent_url, "s3://"), "/[*?$]/", local.iam_escape)] : []

  # Read from the volumes, since a key can also come from a snapshot, an import or the account's default.
  kms_keys = {
    for scope, volumes in local.scope_volumes :
    scope => sort(distinct(compact([for key in volumes : aws_ebs_volume.data[key].kms_key_id])))
  }

  key_actions = ["kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"]

  own_instance = { ArnLike = { "ec2:SourceInstanceARN" = "${local.arn}:ec2:*:*:instance/$${ec2:InstanceId}" } }

  # Those with no resource are left out.
  statements = {
    for scope, ids in local.scopes : scope => [
      {
        Sid = "Describe"
        Action = concat(
          ["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks", "ec2:DescribeInstances", "ec2:DescribeTags"],
          length(local.scope_volumes[scope]) > 0 ? ["ec2:DescribeVolumes"] : [],
          local.backs_up[scope] ? ["ec2:DescribeSnapshots"] : [],
        )
        Resource = ["*"]
      },
      {
        Sid      = "Volumes"
        Action   = ["ec2:AttachVolume", "ec2:DetachVolume"]
        Resource = length(local.scope_volumes[scope]) > 0 ? ["${local.arn}:ec2:*:*:volume/*"] : []
        Condition = { StringEquals = merge(
          { "aws:ResourceTag/${local.cluster_tag}" = var.name },
          scope == "*" ? {} : { "aws:ResourceTag/nodeagent:node_id" = scope },
        ) }
      },
      {
        Sid      = "Instances"
        Action   = ["ec2:AttachVolume", "ec2:DetachVolume"]
        Resource = length(local.scope_volumes[scope]) > 0 ? ["${local.arn}:ec2:*:*:instance/*"] : []
        Condition = { StringEquals = merge(
          { "aws:ResourceTag/${local.cluster_tag}" = var.name },
          scope == "*" ? {} : { "aws:ResourceTag/node_id" = scope },
        ) }
      },
      {
        Sid       = "Lifecycle"
        Action    = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
        Resource  = ["${local.arn}:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/${var.name}-${scope}"]
        Condition = { StringEquals = { "autoscaling:ResourceTag/${local.cluster_tag}" = var.name } }
      },
      {
        Sid      = "ReadObjects"
        Action   = ["s3:GetObject"]
        Resource = [for object in distinct(concat(local.source_names[scope].s3, local.agent_objects)) : "${local.arn}:s3:::${object}"]
      },
      {
        Sid    = "ReadParameters"
        Action = ["ssm:GetParameter"]
        # A version or a label after the name is no part of the ARN.
        Resource = distinct([
          for name in local.source_names[scope].ssm :
          replace(startswith(name, "arn:") ? name : "${local.arn}:ssm:*:*:parameter/${trimprefix(name, "/")}", local.version_suffix, "")
        ])
      },
      {
        Sid    = "ReadSecrets"
        Action = ["secretsmanager:GetSecretValue"]
        # IAM checks the full ARN, which ends in six random characters. One that seems to have them may not: db-master.
        Resource = distinct(flatten([
          for name in local.secret_names[scope] :
          startswith(name, "arn:") ? [name, "${name}-??????"] : ["${local.arn}:secretsmanager:*:*:secret:${name}-??????"]
        ]))
      },
      {
        Sid      = "PublishStatus"
        Action   = ["ec2:CreateTags"]
        Resource = local.publish ? ["${local.arn}:ec2:*:*:instance/*"] : []
        Condition = merge(local.own_instance, {
          "ForAllValues:StringEquals" = { "aws:TagKeys" = ["nodeagent:status"] }
          Null                        = { "aws:TagKeys" = "false" }
        })
      },
      {
        Sid      = "UpsertName"
        Action   = ["route53:ChangeResourceRecordSets"]
        Resource = [for zone in var.dns[*].zone_id : "${local.arn}:route53:::hostedzone/${zone}" if length(ids) > 0]
        Condition = { "ForAllValues:StringEquals" = {
          "route53:ChangeResourceRecordSetsNormalizedRecordNames" = [for id, name in local.dns_names : name if contains(ids, id)]
          "route53:ChangeResourceRecordSetsRecordTypes"           = ["A", "AAAA"]
          "route53:ChangeResourceRecordSetsActions"               = ["UPSERT"]
        } }
      },
      # EC2 uses a volume's key on behalf of whoever attaches it.
      {
        Sid       = "GrantVolumeKeys"
        Action    = ["kms:CreateGrant"]
        Resource  = local.kms_keys[scope]
        Condition = { Bool = { "kms:GrantIsForAWSResource" = "true" } }
      },
      {
        Sid       = "UseVolumeKeys"
        Action    = concat(local.key_actions, local.copies[scope] ? ["kms:GenerateDataKey"] : [])
        Resource  = local.kms_keys[scope]
        Condition = { StringLike = { "kms:ViaService" = "ec2.*.amazonaws.com" } }
      },
      # Not AmazonSSMManagedInstanceCore, which also allows reading every parameter in the account.
      {
        Sid = "SessionManager"
        Action = [
          "ssm:UpdateInstanceInformation", "ssmmessages:CreateControlChannel", "ssmmessages:CreateDataChannel",
          "ssmmessages:OpenControlChannel", "ssmmessages:OpenDataChannel",
        ]
        Resource = var.session_manager ? ["*"] : []
      },
    ]
  }

  policies = {
    for scope, statements in local.statements : scope => jsonencode({
      Version   = "2012-10-17"
      Statement = [for s in concat(statements, local.backup_statements[scope]) : merge(s, { Effect = "Allow" }) if length(s.Resource) > 0]
    })
  }
}
