module "etcd" {
  source       = "./packaging/examples/etcd"
  subnet_ids   = aws_subnet.test[*].id
  image_id     = local.image_id
  agent_url    = var.agent_url
  agent_sha256 = var.agent_sha256
}

module "kafka" {
  source       = "./packaging/examples/kafka"
  subnet_ids   = aws_subnet.test[*].id
  image_id     = local.image_id
  agent_url    = var.agent_url
  agent_sha256 = var.agent_sha256
  cluster_id   = "bm9kZWFnZW50LWthZmthIQ"
  kafka_sha512 = sha512("kafka")
}

output "clusters" {
  value = { etcd = { userdata = module.etcd.userdata }, kafka = { userdata = module.kafka.userdata } }
}
