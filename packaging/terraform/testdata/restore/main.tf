variable "snapshot_id" {
  type    = string
  default = null
}

variable "changed" {
  description = "Move the node to the third zone."
  type        = bool
  default     = false
}

module "db" {
  source             = "./packaging/terraform"
  name               = "db"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  backup             = {}
  tags               = { team = "storage" }

  nodes = {
    "01" = {
      subnet_id = aws_subnet.test[var.changed ? 2 : 1].id
      volumes   = [{ name = "data", device = "/dev/sdf", size = 10, iops = 4000, mount = "/srv/data", snapshot_id = var.snapshot_id }]
    }
  }
}

output "clusters" {
  value = { db = module.db }
}
