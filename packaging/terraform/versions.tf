terraform {
  required_version = ">= 1.5"

  required_providers {
    aws = {
      # In full, so that Terraform and OpenTofu take it for the same provider.
      source  = "registry.terraform.io/hashicorp/aws"
      version = ">= 6.0"
    }
  }
}
