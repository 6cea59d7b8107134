# Every optional input.
variable "changed" {
  description = "Change the instance type and the TTL, leave the target group, and remove node B."
  type        = bool
  default     = false
}

resource "aws_kms_key" "root" {}
resource "aws_kms_key" "canary" {}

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

  prepare        = "echo 'prepared'\ntrue"
  hooks          = { prepare_timeout = "5m" }
  health         = { check = "test -n \"$NODE_IP\"", every = "5s", timeout = "4s", failures = 2, metrics_file = "/run/node.prom" }
  backup         = { every = "6h", keep = 28, before = "sync", after = "true", timeout = "1m" }
  instance_store = { mount = "/scratch", filesystem = "ext4", mkfs_options = ["-m0"], options = ["noatime"], owner = "1:1", mode = "0700", required = false }
  dns            = { zone_id = aws_route53_zone.test.zone_id, name = "DB-{node_id}.features.internal.", ttl = var.changed ? "1m" : "10s" }

  files = [
    { path = "/etc/db/1", source = "ssm:///db/{node_id}/password" },
    { path = "/etc/db/2", source = "ssm://plain:1" },
    { path = "/etc/db/3", source = "secretsmanager://db/{node_id}/key" },
    { path = "/etc/db/4", source = "secretsmanager://arn:aws:secretsmanager:us-east-1:123456789012:secret:shared-AbCdEf" },
    { path = "/etc/db/5", source = "s3://keys/{node_id}/{tag:rack}" },
  ]
}

output "clusters" {
  value = { features = module.features }
}
