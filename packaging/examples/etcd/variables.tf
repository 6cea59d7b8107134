variable "subnet_ids" {
  description = "A subnet for each node, with a route out, in a VPC that has DNS support and DNS hostnames on. Add new ones at the end."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) >= 3
    error_message = "A cluster needs three nodes to survive the loss of one. Give at least three subnets, in different zones."
  }
}

variable "image_id" {
  description = "A Debian AMI."
  type        = string
}

variable "instance_type" {
  description = "An instance type of the AMI's architecture."
  type        = string
  default     = "m6i.large"
}

variable "agent_url" {
  description = "Where a node fetches nodeagent's .deb."
  type        = string
}

variable "agent_sha256" {
  description = "Its line in SHA256SUMS."
  type        = string
}
