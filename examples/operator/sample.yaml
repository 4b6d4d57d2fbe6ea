# The names of the machine type, image and network are those of the mock and of hack/openstack-lab.
apiVersion: muster.example.com/v1alpha1
kind: NodeGroup
metadata:
  name: web
spec:
  size: 3
  bounds: {min: 0, max: 10}
  template:
    machineType: small
    image: tiny
    network: private
  # Where the cloud has no room for a small machine, take a medium one, and try again after an hour.
  fallback:
    alternatives:
      - {machineType: medium}
    returnAfter: 1h
  # Replace a member that stays stopped or failed, or with --node-hooks has no Ready Node.
  repair: {after: 15m}
  # With --bootstrap=kubeadm, this makes each machine join the cluster:
  # bootstrap: kubeadm
---
apiVersion: muster.example.com/v1alpha1
kind: LoadBalancer
metadata:
  name: web
spec:
  network: private
  # A machine joins once it has run this long, and is kept this long after it has left.
  warmUp: 5s
  drain: 5s
  listeners:
    - {port: 80}
  backends:
    nodeGroups: [web]
