provider "aws" {}

provider "aws" {
  alias = "badly_tagged"
  default_tags {
    tags = { "Cost Centre" = "7" }
  }
}

variable "cases" { type = any }

module "case" {
  for_each           = var.cases
  source             = "./packaging/terraform"
  name               = "case"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = try(each.value.url, var.agent_url)
  agent_sha256       = try(each.value.sha256, var.agent_sha256)
  tags               = try(each.value.tags, null)
  files              = try(each.value.files, null)
  hooks              = try(each.value.hooks, null)
  surge              = try(each.value.surge, null)
  prepare            = try(each.value.prepare, null)
  dns                = try(each.value.dns, null)
  alarm_topic_arn    = try(each.value.topic, null)
  backup             = try(each.value.backup, null)
  root_volume        = try(each.value.root, null)

  nodes = {
    for id in compact([try(each.value.node, "00"), try(each.value.peer, "")]) : id => {
      subnet_id  = aws_subnet.test[0].id
      private_ip = try(each.value.address, null)
      volumes    = try(each.value.volumes, null)
    }
  }
}

module "default_tags" {
  providers          = { aws = aws.badly_tagged }
  source             = "./packaging/terraform"
  name               = "default-tags"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  nodes              = { "00" = { subnet_id = aws_subnet.test[0].id } }
}
