# For --bootstrap=kubeadm, in kube-public: to find the API server's address and authority.
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
