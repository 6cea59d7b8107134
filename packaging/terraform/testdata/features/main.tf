# Every optional input.
variable "changed" {
  description = "Change the instance type and the TTL, leave the target group, and remove node B."
  type        = bool
  default     = false
}

resource "aws_kms_key" "root" {}
resource "aws_kms_key" "canary" {}
resource "aws_sns_topic" "alarms" {}

resource "aws_route53_zone" "test" {
  name = "features.internal"
}

resource "aws_lb_target_group" "test" {
  port     = 5432
  protocol = "TCP"
  vpc_id   = aws_vpc.test.id
}

module "features" {
  source             = "./packaging/terraform"
  name               = "features"
  image_id           = local.image_id
  instance_type      = var.changed ? "m5d.xlarge" : "m5d.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256

  surge             = true
  alarm_topic_arn   = aws_sns_topic.alarms.arn # not known in the first plan
  role_per_node     = true
  session_manager   = true
  key_name          = "operators"
  root_volume       = { size = 30, kms_key_arn = aws_kms_key.root.arn }
  target_group_arns = var.changed ? [] : [aws_lb_target_group.test.arn]

  nodes = {
    for id, node in {
      "00" = {
        subnet_id     = aws_subnet.test[0].id
        image_id      = "ami-1e749f67"
        instance_type = "i4i.large"
        volumes       = [{ name = "data", device = "/dev/sdf", size = 1, mount = "/srv/data", kms_key_arn = aws_kms_key.canary.arn }]
      }
      "01" = {
        subnet_id = aws_subnet.test[1].id
        volumes   = [{ name = "data", device = "/dev/sdf", size = 1, mount = "/srv/data" }]
      }
      "B" = { subnet_id = aws_subnet.test[2].id }
    } : id => node if !(var.changed && id == "B")
  }

  prepare = "echo 'prepared'\ntrue"
  hooks   = { prepare_timeout = "5m" }
  health  = { check = "test -n \"$NODE_IP\"", leader = "false", every = "5s", timeout = "4s", failures = 2, metrics_file = "/run/node.prom" }
  backup = {
    every = "6h", at = "03:00", keep = 28, keep_daily = 14, keep_weekly = 8, keep_monthly = 12, before = "sync", after = "true", timeout = "1m"
    copy  = { region = "us-west-2", kms_key = "alias/backups", keep = 7 }
  }
  instance_store = { mount = "/scratch", filesystem = "ext4", mkfs_options = ["-m0"], options = ["noatime"], owner = "1:1", mode = "0700", required = false }
  dns            = { zone_id = aws_route53_zone.test.zone_id, name = "DB-{node_id}.features.internal.", ttl = var.changed ? "1m" : "10s" }

  files = [
    { path = "/etc/db/1", source = "ssm:///db/{node_id}/password" },
    { path = "/etc/db/2", source = "ssm://plain:1" },
    { path = "/etc/db/3", source = "secretsmanager://db/{node_id}/key", json_key = "key", refresh = "5m", on_change = "true" },
    { path = "/etc/db/4", source = "secretsmanager://arn:aws:secretsmanager:us-east-1:123456789012:secret:shared-AbCdEf" },
    { path = "/etc/db/5", source = "s3://keys/{node_id}/{tag:rack}" },
    { path = "/etc/db/6", source = "ssm:///aws/reference/secretsmanager/db/{node_id}/token:AWSCURRENT" },
  ]
}

output "clusters" {
  value = { features = module.features }
}
