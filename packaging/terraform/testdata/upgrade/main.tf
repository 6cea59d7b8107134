# Every input of the first release. Change none: a later release's inputs go in a root of their own.
resource "aws_kms_key" "logs" {}

module "upgraded" {
  source             = "./packaging/terraform"
  name               = "upgraded-${var.release}"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  terminate_hook     = true
  tags               = { team = "storage" }

  http_put_response_hop_limit = 2

  nodes = {
    "00" = {
      subnet_id  = aws_subnet.test[0].id
      private_ip = "10.0.1.10"
      volumes = [
        { name = "data", device = "/dev/sdf", size = 10, iops = 4000, throughput = 200, mount = "/srv/data", owner = "1:1", mode = "0750", options = ["noatime"] },
        { name = "logs", device = "/dev/sdg", size = 5, type = "gp2", kms_key_arn = aws_kms_key.logs.arn, mount = "/srv/logs", filesystem = "ext4", format = "never", adopt = true },
      ]
    }
    "01" = { subnet_id = aws_subnet.test[1].id }
  }

  hooks = { content = "# it's a script\n", env = { A = "b" }, configure_timeout = "1m", health_timeout = "2m", drain_timeout = "30s" }
  files = [
    { path = "/etc/a", content = "a", owner = "root:root", mode = "0600" },
    { path = "/etc/b", content_base64 = "Ygo=" },
    { path = "/etc/c", source = "s3://keys/{node_id}" },
  ]
}

variable "release" { type = string }

output "clusters" {
  value = { upgraded = module.upgraded }
}
