# For --store=secret://NAMESPACE.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, create, patch, delete]}
