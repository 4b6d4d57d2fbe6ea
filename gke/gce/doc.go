// Package gce is the provider for one region of a Google Compute Engine project.
//
// A node group is an instance template and one managed instance group for each
// zone. A load balancer is an external or internal passthrough Network Load
// Balancer. Both keep their state in the descriptions of their parts, so the
// provider needs no store. See docs/gce.md for what it creates and the
// permissions that it needs.
//
// It has been tested against the emulator in package gketest, and has never
// run on Google Cloud.
package gce
