module "example" {
  source       = "./packaging/examples/etcd"
  subnet_ids   = aws_subnet.test[*].id
  image_id     = local.image_id
  agent_url    = var.agent_url
  agent_sha256 = var.agent_sha256
}

output "clusters" {
  value = { etcd = { userdata = module.example.userdata } }
}
