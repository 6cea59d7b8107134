locals {
  # False, and not null, is the input's default: only that can be told from a topic that the same apply will make.
  alarms = var.alarm_topic_arn != false
}

# The metric leaves out a launching instance, so it is 0 in every plain roll.
resource "aws_cloudwatch_metric_alarm" "no_instance" {
  for_each = { for id, node in var.nodes : id => node if local.alarms }

  alarm_name        = "${var.name}-${each.key}-no-instance"
  alarm_description = "Node ${each.key} of ${var.name} has had no instance in service for ${var.alarm_after_minutes} minutes. Run `nodeagent nodes --cluster ${var.name}`."
  tags              = var.tags

  namespace           = "AWS/AutoScaling"
  metric_name         = "GroupInServiceInstances"
  dimensions          = { AutoScalingGroupName = aws_autoscaling_group.node[each.key].name }
  statistic           = "Maximum"
  comparison_operator = "LessThanThreshold"
  threshold           = 1
  period              = 60
  evaluation_periods  = var.alarm_after_minutes

  # A metric that stops is reported too. Taking it for a breach would raise the alarm for every new group.
  treat_missing_data        = "missing"
  alarm_actions             = [var.alarm_topic_arn]
  insufficient_data_actions = [var.alarm_topic_arn]
}

resource "aws_cloudwatch_event_rule" "unhealthy" {
  count = local.alarms ? 1 : 0

  name        = "${var.name}-unhealthy"
  description = "A node of ${var.name} has published unhealthy or failed."
  tags        = var.tags

  event_pattern = jsonencode({
    source      = ["aws.tag"]
    detail-type = ["Tag Change on Resource"]
    detail = {
      service          = ["ec2"]
      resource-type    = ["instance"]
      changed-tag-keys = ["nodeagent:status"]
      tags = {
        (local.cluster_tag) = [var.name]
        "nodeagent:status"  = [{ prefix = "unhealthy " }, { prefix = "failed " }]
      }
    }
  })
}

# With a role, the topic's own policy need not name EventBridge. Left out there, it would drop each message silently.
resource "aws_cloudwatch_event_target" "unhealthy" {
  count = local.alarms ? 1 : 0

  rule     = aws_cloudwatch_event_rule.unhealthy[0].name
  arn      = var.alarm_topic_arn
  role_arn = aws_iam_role.alarms[0].arn
}

resource "aws_iam_role" "alarms" {
  count = local.alarms ? 1 : 0

  name_prefix = substr("${var.name}-alarms-", 0, 38)
  tags        = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "events.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "alarms" {
  count = local.alarms ? 1 : 0

  name = "publish"
  role = aws_iam_role.alarms[0].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = ["sns:Publish"], Resource = [var.alarm_topic_arn] },
      # For an encrypted topic.
      {
        Effect    = "Allow", Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = ["*"]
        Condition = { StringEquals = { "kms:EncryptionContext:aws:sns:topicArn" = var.alarm_topic_arn } }
      },
    ]
  })
}
