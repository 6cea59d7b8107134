# Joins each of the root modules beside it. The test links ./packaging to the source tree.
terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "agent_url" { type = string }
variable "agent_sha256" { type = string }

locals {
  image_id = "ami-12c6146b"
}

resource "aws_vpc" "test" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "test" {
  count             = 3
  vpc_id            = aws_vpc.test.id
  cidr_block        = "10.0.${count.index + 1}.0/24"
  availability_zone = "us-east-1${["a", "b", "c"][count.index]}"
}

resource "aws_security_group" "test" {
  vpc_id = aws_vpc.test.id
}
