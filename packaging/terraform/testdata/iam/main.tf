# One cluster in three sizes. Only their roles are applied.
resource "aws_kms_key" "data" {}

locals {
  files = [
    { path = "/etc/db/1", source = "ssm:///kafka-{node_id}/password" },
    { path = "/etc/db/2", source = "secretsmanager://kafka-{node_id}/key" },
    { path = "/etc/db/3", source = "secretsmanager://arn:aws:secretsmanager:us-east-1:123456789012:secret:kafka-{node_id}/db-master" },
    { path = "/etc/db/4", source = "ssm:///aws/reference/secretsmanager/kafka-{node_id}/token" },
    { path = "/etc/db/5", source = "s3://keys/kafka-{node_id}/key" },
  ]
  clusters = {
    three = { ids = ["00", "01", "02"], volumes = 1, key = "alias/backups" }
    wide  = { ids = ["00"], volumes = 24, key = "arn:aws:kms:us-west-2:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab" }
    many  = { ids = [for i in range(60) : format("%02d", i)], volumes = 1, key = "1234abcd-12ab-34cd-56ef-1234567890ab" }
  }
}

module "cluster" {
  for_each           = local.clusters
  source             = "./packaging/terraform"
  name               = "kafka"
  image_id           = local.image_id
  instance_type      = "m5.large"
  security_group_ids = [aws_security_group.test.id]
  agent_url          = var.agent_url
  agent_sha256       = var.agent_sha256
  surge              = true
  role_per_node      = each.key == "three"
  backup             = { every = "6h", keep_daily = 7, copy = { region = "us-west-2", kms_key = each.value.key, keep = 7 } }
  files              = local.files
  dns                = { zone_id = "Z0123456789", name = "kafka-{node_id}.example.internal" }

  nodes = {
    for id in each.value.ids : id => {
      subnet_id = aws_subnet.test[0].id
      volumes = [
        for i in range(id == "00" ? each.value.volumes : 0) :
        { name = "data${i}", device = "/dev/xvdb${substr("abcdefghijklmnopqrstuvwx", i, 1)}", size = 1, kms_key_arn = aws_kms_key.data.arn }
      ]
    }
  }
}
