variable "name" {
  description = "The cluster's name, unique in the account. Each node's group is NAME-NODE_ID."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z0-9][A-Za-z0-9._-]{0,36}$", var.name))
    error_message = "The name goes into the names of groups and of a role. Use up to 37 letters, digits and . _ -"
  }
}

variable "nodes" {
  description = "The nodes, by node_id. Quote the keys: HCL reads an unquoted 00 as 0."
  nullable    = false
  type = map(object({
    subnet_id          = string
    private_ip         = optional(string)
    release_private_ip = optional(bool, false)
    image_id           = optional(string)
    instance_type      = optional(string)
    volumes = optional(list(object({
      name        = string
      device      = string
      size        = number
      type        = optional(string, "gp3")
      iops        = optional(number)
      throughput  = optional(number)
      kms_key_arn = optional(string)
      snapshot_id = optional(string)
      mount       = optional(string)
      filesystem  = optional(string)
      format      = optional(string)
      options     = optional(list(string))
      owner       = optional(string)
      mode        = optional(string)
      adopt       = optional(bool)
    })), [])
  }))

  validation {
    condition = alltrue([
      for name in concat(keys(var.nodes), flatten(values(var.nodes)[*].volumes[*].name)) : can(regex("^[A-Za-z0-9][A-Za-z0-9._-]*$", name))
    ])
    error_message = "Node ids and volume names go into names and tags. Use letters, digits and . _ -"
  }

  validation {
    condition = alltrue([
      for node in var.nodes : alltrue([
        for values in [node.volumes[*].name, [for v in node.volumes : replace(v.device, "xvd", "sd")], compact(node.volumes[*].mount)] :
        length(distinct(values)) == length(values)
      ])
    ])
    error_message = "Two volumes of one node share a name, a device or a mount. Give each its own."
  }

  validation {
    condition     = alltrue([for device in flatten(values(var.nodes)[*].volumes[*].device) : can(regex("^/dev/(sd[a-z]|xvd[a-z]{1,2})$", device))])
    error_message = "A volume's device is not an attachment name. Use one such as /dev/sdf, on NVMe instances too."
  }

  validation {
    condition     = alltrue([for key in compact(flatten(values(var.nodes)[*].volumes[*].kms_key_arn)) : can(regex("^arn:[^:]+:kms:[^:]+:[0-9]+:key/", key))])
    error_message = "A policy cannot name a KMS key by its id or alias. Set kms_key_arn to the key's own ARN."
  }
}

variable "image_id" {
  description = "An AMI with systemd, cloud-init, bash and curl, for every node that names no other."
  type        = string
  nullable    = false
}

variable "instance_type" {
  description = "The instance type of every node that names no other."
  type        = string
  nullable    = false
}

variable "security_group_ids" {
  description = "The security groups of every node."
  type        = list(string)
  nullable    = false
}

variable "agent_url" {
  description = "Where a node fetches nodeagent, as https:// or s3://BUCKET/KEY: a .deb, an .rpm or the bare binary."
  type        = string
  nullable    = false

  validation {
    condition     = !startswith(var.agent_url, "s3://") || can(regex("^s3://[^/]+/.", var.agent_url))
    error_message = "The agent_url names no object. Give s3://BUCKET/KEY."
  }
}

variable "agent_sha256" {
  description = "The SHA-256 of the file at agent_url."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[0-9a-fA-F]{64}$", var.agent_sha256))
    error_message = "This is not a SHA-256. Give the 64 hex digits from SHA256SUMS, without the file's name."
  }
}

variable "terminate_hook" {
  description = "Hold a terminating instance until it has drained and detached its volumes."
  type        = bool
  default     = false
  nullable    = false
}

variable "surge" {
  description = "Prepare the groups for `nodeagent roll --rollback` and `--surge`: a maximum of 2, health.publish and the terminate hook."
  type        = bool
  default     = false
  nullable    = false
}

variable "alarm_topic_arn" {
  description = "An SNS topic to tell when a node has no instance, or publishes unhealthy or failed. It turns on health.publish."
  type        = any
  default     = false
  nullable    = false

  validation {
    condition     = var.alarm_topic_arn == false || can(regex("^arn:[^:]+:sns:[^:]+:[0-9]+:[\\w-]+$", var.alarm_topic_arn))
    error_message = "The alarm_topic_arn is not the ARN of a standard SNS topic. Give one such as arn:aws:sns:us-east-1:123456789012:oncall."
  }
}

variable "alarm_after_minutes" {
  description = "How long a node may have no instance in service. The default is as long as `nodeagent roll` waits for one."
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition     = contains(range(1, 1001), var.alarm_after_minutes)
    error_message = "Give alarm_after_minutes as a whole number from 1 to 1000, above the time that a node takes to launch."
  }
}

variable "root_volume" {
  description = "The root volume's size in GiB, type and encryption. Without it, they are the image's."
  default     = null
  type = object({
    size        = optional(number)
    type        = optional(string, "gp3")
    encrypted   = optional(bool, true)
    kms_key_arn = optional(string)
  })

  validation {
    condition     = try(var.root_volume.encrypted || var.root_volume.kms_key_arn == null, true)
    error_message = "The root volume has a key but is not encrypted. Remove kms_key_arn, or set encrypted to true."
  }
}

variable "key_name" {
  description = "An EC2 key pair, for logging in with SSH."
  type        = string
  default     = null
}

variable "session_manager" {
  description = "Allow logging in with Session Manager. The image must have the SSM agent."
  type        = bool
  default     = false
  nullable    = false
}

variable "target_group_arns" {
  description = "The load balancer target groups that every node joins. Without it, attachments made elsewhere are left alone."
  type        = list(string)
  default     = null
}

variable "role_per_node" {
  description = "Give each node a role that reaches only its own volumes, group, DNS name and {node_id} sources."
  type        = bool
  default     = false
  nullable    = false
}

variable "http_put_response_hop_limit" {
  description = "The metadata hop limit. Raise it to 2 only if bridged containers need the metadata service."
  type        = number
  default     = 1
  nullable    = false
}

variable "tags" {
  description = "Tags for the instances, volumes, interfaces, groups and role."
  type        = map(string)
  default     = {}
  nullable    = false
}
