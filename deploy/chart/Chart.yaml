apiVersion: v2
name: muster
description: Muster's operator, autoscaler server and cloud-controller-manager, with the stock cluster-autoscaler
type: application
version: 0.1.0
kubeVersion: ">=1.31.0-0"
