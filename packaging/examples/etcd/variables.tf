variable "subnet_ids" {
  description = "Subnets in three zones, with a route out, that hold 10.0.1.10, 10.0.2.10 and 10.0.3.10."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) == 3
    error_message = "There are three nodes. Give three subnets, in the order of their addresses."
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
