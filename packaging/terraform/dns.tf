locals {
  # In the form that Route 53 gives to IAM: lower case, with no final dot.
  dns_names = {
    for id in keys(var.nodes) : id => lower(trimsuffix(replace(var.dns.name, "{node_id}", id), ".")) if var.dns != null
  }
}

# The module owns each record, so that a destroy removes it. The agent owns its value.
resource "aws_route53_record" "node" {
  for_each = local.dns_names

  zone_id = var.dns.zone_id
  name    = each.value
  type    = data.aws_subnet.node[each.key].ipv6_native ? "AAAA" : "A"

  # Until the node launches: an address that is reserved for documentation, and is not cached for long.
  records = [coalesce(var.nodes[each.key].private_ip, data.aws_subnet.node[each.key].ipv6_native ? "2001:db8::1" : "192.0.2.1")]
  ttl     = 5

  lifecycle {
    ignore_changes = [records, ttl]

    precondition {
      condition     = length(distinct(values(local.dns_names))) == length(var.nodes)
      error_message = "Two nodes would share a DNS name. Put {node_id} in dns.name, and use ids that differ in more than case."
    }

    precondition {
      condition     = !strcontains(var.dns.name, "{node_id}") || can(regex("^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?$", each.key))
      error_message = "The node id ${each.key} is not a DNS label. With dns, use only letters, digits and inner hyphens in an id."
    }
  }
}
