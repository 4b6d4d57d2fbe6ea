# To reconcile the custom resources, and to report on them.
- {apiGroups: [muster.example.com], resources: [loadbalancers, nodegroups], verbs: [get, list, watch, patch]}
- {apiGroups: [muster.example.com], resources: [loadbalancers/status, nodegroups/status], verbs: [update]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
