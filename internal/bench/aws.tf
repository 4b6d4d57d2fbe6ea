# The workload on AWS for OpenTofu, with the same parts that fleet makes.
# The endpoint and the credentials come from the environment.

terraform {
  required_providers {
    aws = {
      source = "registry.terraform.io/hashicorp/aws"
    }
  }
}

provider "aws" {
  skip_metadata_api_check = true
}

variable "name" {
  type = string
}

variable "size" {
  type = number
}

data "aws_vpc" "default" {
  default = true
}

data "aws_subnets" "all" {
  filter {
    name   = "vpc-id"
    values = [data.aws_vpc.default.id]
  }
}

resource "aws_instance" "node" {
  count = var.size

  ami               = "ami-1e749f67"
  instance_type     = "t3.small"
  availability_zone = "us-east-1a"
  tags              = { Name = format("%s-%02d", var.name, count.index) }
}

resource "aws_security_group" "front" {
  name   = var.name
  vpc_id = data.aws_vpc.default.id

  ingress {
    protocol    = "tcp"
    from_port   = 80
    to_port     = 80
    cidr_blocks = ["0.0.0.0/0"]
  }

  egress {
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_lb" "front" {
  name               = var.name
  load_balancer_type = "network"
  subnets            = data.aws_subnets.all.ids
  security_groups    = [aws_security_group.front.id]
}

resource "aws_lb_target_group" "http" {
  name     = var.name
  protocol = "TCP"
  port     = 80
  vpc_id   = data.aws_vpc.default.id
}

resource "aws_lb_listener" "http" {
  load_balancer_arn = aws_lb.front.arn
  protocol          = "TCP"
  port              = 80

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.http.arn
  }
}

resource "aws_lb_target_group_attachment" "node" {
  count = var.size

  target_group_arn = aws_lb_target_group.http.arn
  target_id        = aws_instance.node[count.index].id
}
