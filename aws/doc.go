// Package aws is the provider for Amazon Web Services: instances on EC2, node
// groups made of those instances with their records in S3, and Network Load Balancers.
//
// It has run against the emulator in package awstest and against moto, and never
// against AWS itself. docs/aws.md has the IAM policy.
package aws
