variable "subnet_ids" {
  description = "A subnet for each node, with a route out, in a VPC that has DNS support and DNS hostnames on."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) == 3
    error_message = "The three nodes are the controllers, and their number is fixed. Give three subnets, in different zones."
  }
}

variable "image_id" {
  description = "An AMI of Debian 12 or later, for Java 17."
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

variable "cluster_id" {
  description = "From `kafka-storage.sh random-uuid`. It is written on the volumes, so never change it."
  type        = string
}

variable "kafka_sha512" {
  description = "The SHA-512 of Apache's .tgz for the KAFKA_VERSION in config.yaml, as 128 hex digits."
  type        = string
}
