# To model a group's template on its Nodes.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
