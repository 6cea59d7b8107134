terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

locals {
  addresses = { "00" = "10.0.1.10", "01" = "10.0.2.10", "02" = "10.0.3.10" }
  subnets   = zipmap(keys(local.addresses), var.subnet_ids)
}

data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

resource "aws_security_group" "etcd" {
  name_prefix = "etcd-"
  vpc_id      = data.aws_subnet.first.vpc_id

  ingress {
    description = "Clients and peers that are in this group"
    protocol    = "tcp"
    from_port   = 2379
    to_port     = 2380
    self        = true
  }

  egress {
    description = "Peers, the AWS APIs, the agent and packages"
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }
}

module "etcd" {
  source = "../../terraform"

  name               = "etcd"
  image_id           = var.image_id
  instance_type      = var.instance_type
  security_group_ids = [aws_security_group.etcd.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  terminate_hook     = true

  nodes = {
    for id, address in local.addresses : id => {
      subnet_id  = local.subnets[id]
      private_ip = address
      volumes    = [{ name = "data", device = "/dev/sdf", size = 20, mount = "/var/lib/etcd", owner = "etcd:etcd", mode = "0700" }]
    }
  }

  hooks = {
    content = file("${path.module}/hooks.sh")
    env     = { PEERS = join(" ", [for id, address in local.addresses : "${id}=${address}"]) }
  }
}

output "group_names" {
  description = "The arguments of `nodeagent roll`."
  value       = join(" ", values(module.etcd.group_names))
}

output "security_group_id" {
  description = "Clients join this group to reach etcd."
  value       = aws_security_group.etcd.id
}

output "userdata" {
  description = "Shows in a plan what will change on each node."
  value       = module.etcd.userdata
}
