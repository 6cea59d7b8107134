locals {
  volume_keys = ["name", "device", "mount", "filesystem", "format", "options", "owner", "mode", "adopt"]

  hooks = merge(
    { for key, value in var.hooks : key => value if value != null && !contains(["content", "source"], key) },
    { script = var.hooks.content == null ? var.hooks.source : "/etc/nodeagent/hooks.sh" },
  )

  config = {
    for id, node in var.nodes : id => yamlencode({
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
        terminate_hook = var.terminate_hook ? local.terminate_hook_name : null
      }
    })
  }

  installer = regex("(?ms)^# ---- [^\n]*\n(.*)", file("${path.module}/../userdata/userdata.sh"))[0]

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
