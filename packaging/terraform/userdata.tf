locals {
  volume_keys = ["name", "device", "mount", "filesystem", "format", "options", "owner", "mode", "adopt"]

  hooks = merge(
    { for key, value in var.hooks : key => value if value != null && !contains(["content", "source"], key) },
    { for key, value in { prepare = var.prepare } : key => value if value != null },
    { script = var.hooks.content == null ? var.hooks.source : "/etc/nodeagent/hooks.sh" },
  )

  must_publish = var.surge || local.alarms
  publish      = local.must_publish || try(var.health.publish, null) == true

  # A section is written only if it is asked for: agent_url may be an older release, which would refuse it.
  optional_sections = {
    for name, section in {
      health         = merge(var.health, local.must_publish ? { publish = true } : {})
      instance_store = var.instance_store
      dns            = var.dns
    } : name => { for key, value in section : key => value if value != null }
    if try(length(section), 0) > 0
  }

  # A node with no volume has nothing to back up.
  backup_sections = {
    for id, node in var.nodes : id => {
      for section in var.backup[*] : "backup" => merge(
        { for key, value in section : key => value if value != null },
        { for copy in section.copy[*] : "copy" => { for key, value in copy : key => value if value != null } },
      ) if length(node.volumes) > 0
    }
  }

  config = {
    for id, node in var.nodes : id => yamlencode(merge(local.optional_sections, local.backup_sections[id], {
      imds = { max_hop_limit = var.http_put_response_hop_limit }
      volumes = [
        for v in node.volumes : merge(
          { for key in local.volume_keys : key => v[key] if v[key] != null },
          { tags = local.volume_selectors["${id}/${v.name}"] },
        )
      ]
      files = [for file in var.files : { for key, value in file : key => value if value != null }]
      hooks = local.hooks
      lifecycle = {
        group          = "${var.name}-{node_id}"
        launch_hook    = local.launch_hook.name
        terminate_hook = local.terminate_hook ? local.terminate_hook_name : null
      }
    }))
  }

  agent_in_s3 = startswith(var.agent_url, "s3://")

  # Userdata is limited to 16 KB, so comments, indents and the unused S3 block are left out.
  whole_installer  = regex("(?ms)^# ---- [^\n]*\n(.*)", replace(file("${path.module}/../userdata/userdata.sh"), "\r\n", "\n"))[0]
  needed_installer = local.agent_in_s3 ? local.whole_installer : replace(local.whole_installer, "/(?ms)^if [^\n]*s3://.*?^fi$/", "")
  installer        = replace(local.needed_installer, "/(?m)^ *(#.*)?\n|^ +/", "")

  # Inside single quotes bash reads nothing but the closing quote, so any text arrives as typed.
  userdata = {
    for id, config in local.config : id => format(
      "#!/bin/bash\nurl='%s'\nsha256='%s'\n\nconfig() { printf %%s '%s'; }\n\nhooks() { printf %%s '%s'; }\n\n%s",
      concat(
        [for text in [var.agent_url, var.agent_sha256, config, var.hooks.content == null ? "" : var.hooks.content] : replace(text, "'", "'\\''")],
        [local.installer],
      )...
    )
  }

  # length() counts characters, and EC2 counts bytes.
  userdata_bytes = { for id, text in local.userdata : id => floor(length(replace(base64encode(text), "=", "")) * 3 / 4) }
}

check "agent_url_lasts" {
  assert {
    condition     = local.agent_in_s3 || !can(regex("(?i)[?&](X-Amz-)?Signature=", var.agent_url))
    error_message = "agent_url is a presigned URL. It expires, in S3 within 7 days, and every replacement after that fails to launch. Use s3://BUCKET/KEY, which a node fetches with its role."
  }
}
