---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-operator
rules:
  # go test ./deploy -update writes these, from deploy/chart/rules.
  # To reconcile the custom resources, and to report on them.
  - {apiGroups: [muster.example.com], resources: [loadbalancers, nodegroups], verbs: [get, list, watch, patch]}
  - {apiGroups: [muster.example.com], resources: [loadbalancers/status, nodegroups/status], verbs: [update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # For --node-hooks: to see whether Nodes are ready, and to drain them.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-operator
  namespace: muster-system
rules:
  # go test ./deploy -update writes these, from deploy/chart/rules.
  # For leader election.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
