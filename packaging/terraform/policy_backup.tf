locals {
  backs_up = { for scope, volumes in local.scope_volumes : scope => var.backup != null && length(volumes) > 0 }
  prunes   = anytrue([for key in ["keep", "keep_daily", "keep_weekly", "keep_monthly"] : try(var.backup[key], null) != null])

  copy_region = try(var.backup.copy.region, "")
  copies      = { for scope, backs_up in local.backs_up : scope => backs_up && local.copy_region != "" }

  # The key is an id, an alias, or the ARN of either. A policy's Resource cannot name a key by its alias.
  copy_key       = join("", compact([try(var.backup.copy.kms_key, null)]))
  copy_key_parts = regex("^(?P<prefix>.*:)?(?P<alias>alias/.*)?(?:key/)?(?P<id>.*)$", local.copy_key)
  copy_key_arn = format(
    "%skey/%s",
    coalesce(local.copy_key_parts.prefix, "${local.arn}:kms:${local.copy_region}:*:"),
    coalesce(local.copy_key_parts.id, "*"),
  )

  snapshots = "${local.arn}:ec2:*::snapshot/*"

  # A restore finds sets by their group tag, so a new snapshot must have that of its maker.
  backup_statements = {
    for scope, groups in local.group_patterns : scope => [
      {
        Sid       = "BackupInstance"
        Action    = ["ec2:CreateSnapshots"]
        Resource  = local.backs_up[scope] ? ["${local.arn}:ec2:*:*:instance/*"] : []
        Condition = merge(local.own_instance, { StringEquals = { "aws:ResourceTag/${local.cluster_tag}" = var.name } })
      },
      # No condition, as EC2 may also check the volumes that the call excludes. The statement above confines the call.
      {
        Sid      = "BackupVolumes"
        Action   = ["ec2:CreateSnapshots"]
        Resource = local.backs_up[scope] ? ["${local.arn}:ec2:*:*:volume/*"] : []
      },
      {
        Sid      = "BackupSnapshots"
        Action   = ["ec2:CreateSnapshots"]
        Resource = local.backs_up[scope] ? [local.snapshots] : []
        Condition = {
          StringEquals = { "aws:RequestTag/nodeagent:backup:cluster" = var.name }
          StringLike   = { "aws:RequestTag/nodeagent:backup:group" = groups }
        }
      },
      {
        Sid       = "BackupTags"
        Action    = ["ec2:CreateTags"]
        Resource  = local.backs_up[scope] ? [local.snapshots] : []
        Condition = { StringEquals = { "ec2:CreateAction" = concat(local.copies[scope] ? ["CopySnapshot"] : [], ["CreateSnapshots"]) } }
      },
      {
        Sid      = "DeleteBackups"
        Action   = ["ec2:DeleteSnapshot"]
        Resource = local.backs_up[scope] && local.prunes ? [local.snapshots] : []
        Condition = { StringEquals = merge(
          { "aws:ResourceTag/nodeagent:backup:cluster" = var.name, "aws:ResourceTag/nodeagent:backup:kind" = "scheduled" },
          scope == "*" ? {} : { "aws:ResourceTag/nodeagent:backup:group" = "${var.name}-${scope}" },
        ) }
      },
      # IAM checks the copy, which has a * in place of an id, and the source.
      {
        Sid      = "CopyTo"
        Action   = ["ec2:CopySnapshot"]
        Resource = local.copies[scope] ? ["${local.arn}:ec2:${local.copy_region}::snapshot/$${*}"] : []
        Condition = {
          StringEquals = { "aws:RequestTag/nodeagent:backup:cluster" = var.name, "aws:RequestTag/nodeagent:backup:kind" = "copy" }
          StringLike   = { "aws:RequestTag/nodeagent:backup:group" = groups }
        }
      },
      # AWS does not promise to show IAM the source's tags, so they count only if it does. The copy's are tested
      # here too, so that this statement can never stand in for the one above.
      {
        Sid      = "CopyFrom"
        Action   = ["ec2:CopySnapshot"]
        Resource = local.copies[scope] ? ["${local.arn}:ec2:*::snapshot/snap-*"] : []
        Condition = { StringLikeIfExists = {
          "aws:ResourceTag/nodeagent:backup:group" = groups
          "aws:RequestTag/nodeagent:backup:group"  = groups
          "aws:RequestTag/nodeagent:backup:kind"   = "copy"
        } }
      },
      {
        Sid      = "CopyKey"
        Action   = concat(local.key_actions, ["kms:CreateGrant", "kms:GenerateDataKey"])
        Resource = local.copies[scope] && local.copy_key != "" ? [local.copy_key_arn] : []
        Condition = merge(
          { StringEquals = { "kms:ViaService" = "ec2.${local.copy_region}.amazonaws.com" } },
          { for alias in compact([local.copy_key_parts.alias]) : "ForAnyValue:StringEquals" => { "kms:ResourceAliases" = alias } },
        )
      },
      {
        Sid      = "DeleteCopies"
        Action   = ["ec2:DeleteSnapshot"]
        Resource = local.copies[scope] && try(var.backup.copy.keep, null) != null ? ["${local.arn}:ec2:${local.copy_region}::snapshot/*"] : []
        Condition = { StringEquals = merge(
          { "aws:ResourceTag/nodeagent:backup:cluster" = var.name, "aws:ResourceTag/nodeagent:backup:kind" = "copy" },
          scope == "*" ? {} : { "aws:ResourceTag/nodeagent:backup:group" = "${var.name}-${scope}" },
        ) }
      },
    ]
  }
}
