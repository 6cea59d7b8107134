terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

locals {
  node_ids = [for i in range(length(var.subnet_ids)) : format("%02d", i)]
  domain   = "etcd.internal"
  config   = yamldecode(file("${path.module}/config.yaml"))
}

data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

resource "aws_route53_zone" "etcd" {
  name = local.domain

  vpc {
    vpc_id = data.aws_subnet.first.vpc_id
  }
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
  surge              = true

  nodes = {
    for i, id in local.node_ids : id => {
      subnet_id = var.subnet_ids[i]
      volumes   = [{ name = "data", device = "/dev/sdf", size = 20, mount = "/var/lib/etcd", owner = "etcd:etcd", mode = "0700" }]
    }
  }

  dns     = { zone_id = aws_route53_zone.etcd.zone_id, name = "etcd-{node_id}.${local.domain}", ttl = "10s" }
  prepare = local.config.hooks.prepare
  health  = local.config.health

  hooks = {
    content = file("${path.module}/hooks.sh")
    env     = { PEERS = join(" ", local.node_ids), DOMAIN = local.domain }
  }
}

output "endpoints" {
  description = "For clients, such as `etcdctl --endpoints`."
  value       = join(",", [for name in module.etcd.dns_names : "http://${name}:2379"])
}

output "security_group_id" {
  description = "Clients join this group to reach etcd."
  value       = aws_security_group.etcd.id
}

output "userdata" {
  description = "Shows in a plan what will change on each node."
  value       = module.etcd.userdata
}
