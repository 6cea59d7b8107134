provider "aws" {
  default_tags {
    tags = { team = "storage" }
  }
}

variable "texts" {
  description = "Each becomes a file and a hook variable."
  type        = list(string)
}

variable "hooks" { type = string }

variable "without" {
  description = "Nodes and NODE/VOLUME keys to leave out."
  type        = list(string)
  default     = []
}

variable "emptied" {
  type    = bool
  default = false
}

variable "addresses" {
  description = "By node, what has become of its private_ip: released or removed."
  type        = map(string)
  default     = {}
}

resource "aws_kms_key" "logs" {}

locals {
  volumes = [
    { name = "data", device = "/dev/sdf", size = 10, mount = "/srv/data", owner = "1000:1000", mode = "0750", options = ["noatime"] },
    { name = "logs", device = "/dev/sdg", size = 5, mount = "/srv/logs", filesystem = "ext4", kms_key_arn = aws_kms_key.logs.arn },
  ]
}

module "full" {
  source             = "./packaging/terraform"
  name               = "full"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  terminate_hook     = true

  nodes = {
    for i, id in ["00", "01", "1e3"] : id => {
      subnet_id          = aws_subnet.test[i].id
      private_ip         = lookup(var.addresses, id, "") == "removed" ? null : ["10.0.1.10", "10.0.2.10", null][i]
      release_private_ip = lookup(var.addresses, id, "") == "released"
      volumes            = [for v in local.volumes : v if !var.emptied && !contains(var.without, "${id}/${v.name}")]
    } if !contains(var.without, id)
  }

  tags  = var.emptied ? {} : { "cost:centre" = "007" }
  hooks = { content = var.hooks, env = { for i, text in var.texts : "TEXT_${i}" => text } }
  files = [
    for file in concat(
      [for i, text in var.texts : { path = "/etc/text/${i}", content = text }],
      [{ path = "/etc/key", source = "s3://keys/{node_id}/{tag:team}/a*b?$${node_id}{other}" }],
    ) : file if !var.emptied
  ]
}

module "omitted" {
  source             = "./packaging/terraform"
  name               = "omitted"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  nodes              = { "00" = { subnet_id = aws_subnet.test[0].id } }
}

module "empty" {
  source             = "./packaging/terraform"
  name               = "empty"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  nodes              = { "00" = { subnet_id = aws_subnet.test[0].id, volumes = [] } }
  tags               = {}
  files              = []
  hooks              = { source = "s3://scripts/hooks.sh", env = {} }

  http_put_response_hop_limit = 2
}

output "clusters" {
  value = { full = module.full, omitted = module.omitted, empty = module.empty }
}
