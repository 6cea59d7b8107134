# A hand-made cluster, and the module that takes its last node over. The test adds the blocks of docs/migrating.md.
variable "migrated" {
  type    = bool
  default = false
}

resource "aws_ebs_volume" "data" {
  count             = var.migrated ? 2 : 3
  availability_zone = aws_subnet.test[count.index].availability_zone
  size              = 100
  type              = "gp3"
  encrypted         = true
  tags              = { Name = "old-data-${count.index}" }
}

resource "aws_network_interface" "node" {
  count           = var.migrated ? 2 : 3
  subnet_id       = aws_subnet.test[count.index].id
  private_ips     = ["10.0.${count.index + 1}.10"]
  security_groups = [aws_security_group.test.id]
}

module "kafka" {
  source             = "./packaging/terraform"
  name               = "migrated"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256

  nodes = {
    for id in ["02"] : id => {
      subnet_id  = aws_subnet.test[2].id
      private_ip = "10.0.3.10"
      volumes = [
        { name = "data", device = "/dev/sdf", size = 100, mount = "/var/lib/kafka", format = "never" },
        { name = "logs", device = "/dev/sdg", size = 20, type = "gp2", mount = "/var/log/kafka", format = "never" },
      ]
    } if var.migrated
  }
}

output "clusters" {
  value = { kafka = module.kafka }
}
