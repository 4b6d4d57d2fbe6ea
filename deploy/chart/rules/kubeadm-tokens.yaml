# For --bootstrap=kubeadm, in kube-system: to make join tokens. No Secret can be read.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
