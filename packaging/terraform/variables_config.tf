# The inputs that become sections of the agent's config. See docs/config.md for each key.

variable "hooks" {
  description = "The hook script, as content or as an s3:// source, and the other keys of the config's hooks section."
  default     = {}
  nullable    = false
  type = object({
    content           = optional(string)
    source            = optional(string)
    sha256            = optional(string)
    env               = optional(map(string))
    prepare           = optional(string)
    prepare_timeout   = optional(string)
    configure_timeout = optional(string)
    health_timeout    = optional(string)
    drain_timeout     = optional(string)
  })

  validation {
    condition     = var.hooks.source == null || (var.hooks.content == null && can(regex("^s3://[^/]+/.", var.hooks.source)))
    error_message = "The hook script has one origin. Give either its text as content, or s3://BUCKET/KEY as source."
  }
}

variable "files" {
  description = "The config's files section."
  default     = []
  nullable    = false
  type = list(object({
    path           = string
    content        = optional(string)
    content_base64 = optional(string)
    source         = optional(string)
    json_key       = optional(string)
    refresh        = optional(string)
    on_change      = optional(string)
    owner          = optional(string)
    mode           = optional(string)
  }))

  validation {
    condition = alltrue([
      for f in var.files : length([for origin in [f.content, f.content_base64, f.source] : origin if origin != null]) == 1
      && (f.source == null || can(regex("^(s3://[^/]+/|ssm://|secretsmanager://).", f.source)))
    ])
    error_message = "A file has one origin. Give exactly one of content, content_base64 and source, which is s3://BUCKET/KEY, ssm://NAME or secretsmanager://NAME."
  }

  validation {
    condition     = alltrue([for f in var.files : f.source != null || (f.json_key == null && f.refresh == null)])
    error_message = "A file has json_key or refresh, which need a source. Give it one, or remove them."
  }
}

variable "prepare" {
  description = "The config's hooks.prepare: a command that runs once on each instance, before the volumes are needed."
  type        = string
  default     = null
}

variable "health" {
  description = "The config's health section."
  default     = null
  type = object({
    check        = optional(string)
    leader       = optional(string)
    every        = optional(string)
    timeout      = optional(string)
    failures     = optional(number)
    publish      = optional(bool)
    metrics_file = optional(string)
  })
}

variable "backup" {
  description = "The config's backup section. Even an empty one lets the role make snapshots."
  default     = null
  type = object({
    every        = optional(string)
    at           = optional(string)
    keep         = optional(number)
    keep_daily   = optional(number)
    keep_weekly  = optional(number)
    keep_monthly = optional(number)
    before       = optional(string)
    after        = optional(string)
    timeout      = optional(string)
    copy = optional(object({
      region  = string
      kms_key = optional(string)
      keep    = optional(number)
    }))
  })

  # The agent would refuse these only at a launch, when the old instance is already gone.
  validation {
    condition     = try(var.backup.at, null) == null || can(regex("^([01]?[0-9]|2[0-3]):[0-5][0-9]$", var.backup.at))
    error_message = "The backup.at is not a time of day. Give one in UTC, such as \"03:00\"."
  }

  validation {
    condition = alltrue([
      for count in concat([for key in ["keep", "keep_daily", "keep_weekly", "keep_monthly"] : try(var.backup[key], null)], [try(var.backup.copy.keep, null)]) :
      can(regex("^[1-9][0-9]*$", count)) if count != null
    ])
    error_message = "A number of backups to keep is not a whole number above 0. Leave it out to delete none."
  }

  validation {
    condition     = try(var.backup.copy, null) == null || can(regex("^[a-z]+(-[a-z]+)+-[0-9]+$", var.backup.copy.region))
    error_message = "The backup.copy.region is not a region. Give one such as us-west-2."
  }
}

variable "instance_store" {
  description = "The config's instance_store section."
  default     = null
  type = object({
    mount        = string
    filesystem   = optional(string)
    mkfs_options = optional(list(string))
    options      = optional(list(string))
    owner        = optional(string)
    mode         = optional(string)
    required     = optional(bool)
  })
}

variable "dns" {
  description = "The config's dns section. The module also makes the records, so that a destroy removes them."
  default     = null
  type = object({
    zone_id = string
    name    = string
    ttl     = optional(string)
  })

  validation {
    condition     = var.dns == null ? true : can(regex("^[A-Z0-9]+$", var.dns.zone_id))
    error_message = "The dns.zone_id is not a hosted zone's id. Give one such as Z0123456789, without /hostedzone/."
  }

  validation {
    condition     = var.dns == null ? true : can(regex("^[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)+\\.?$", replace(var.dns.name, "{node_id}", "0")))
    error_message = "The dns.name is not a full name that is known in a plan. Give one such as db-{node_id}.example.internal, with no other placeholder."
  }
}
