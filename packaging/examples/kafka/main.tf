terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

locals {
  node_ids = [for i in range(length(var.subnet_ids)) : format("%02d", i)]
  domain   = "kafka.internal"
  config   = yamldecode(file("${path.module}/config.yaml"))
}

data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

resource "aws_route53_zone" "kafka" {
  name = local.domain

  vpc {
    vpc_id = data.aws_subnet.first.vpc_id
  }
}

resource "aws_security_group" "kafka" {
  name_prefix = "kafka-"
  vpc_id      = data.aws_subnet.first.vpc_id

  ingress {
    description = "Clients, brokers and controllers that are in this group"
    protocol    = "tcp"
    from_port   = 9092
    to_port     = 9093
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

module "kafka" {
  source = "../../terraform"

  name               = "kafka"
  image_id           = var.image_id
  instance_type      = var.instance_type
  security_group_ids = [aws_security_group.kafka.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  surge              = true

  nodes = {
    for i, id in local.node_ids : id => {
      subnet_id = var.subnet_ids[i]
      volumes   = [{ name = "data", device = "/dev/sdf", size = 100, mount = "/var/lib/kafka", owner = "kafka:kafka", mode = "0700" }]
    }
  }

  dns     = { zone_id = aws_route53_zone.kafka.zone_id, name = "kafka-{node_id}.${local.domain}", ttl = "10s" }
  prepare = local.config.hooks.prepare
  health  = local.config.health

  hooks = {
    content = file("${path.module}/hooks.sh")
    env = merge(local.config.hooks.env, {
      PEERS        = join(" ", local.node_ids)
      DOMAIN       = local.domain
      CLUSTER_ID   = var.cluster_id
      KAFKA_SHA512 = var.kafka_sha512
    })
  }
}

output "bootstrap_servers" {
  description = "For clients, as bootstrap.servers."
  value       = join(",", [for name in module.kafka.dns_names : "${name}:9092"])
}

output "security_group_id" {
  description = "Clients join this group to reach Kafka."
  value       = aws_security_group.kafka.id
}

output "userdata" {
  description = "Shows in a plan what will change on each node."
  value       = module.kafka.userdata
}
