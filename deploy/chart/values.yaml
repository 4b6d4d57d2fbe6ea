# Turn on at least one of operator, autoscaler and cloudControllerManager. See docs/chart.md.

image:
  # Required: the image that deploy/build-image made, with its tag or digest.
  name: ""
  pullPolicy: IfNotPresent
  # The names of Secrets in the release's namespace.
  pullSecrets: []

# Required: marks what the programs create. No other cluster in the cloud's project may use the same.
owner: ""

cloud:
  # Required: such as openstack://NAME, where NAME is an entry of clouds.yaml.
  url: ""
  # A Secret in the release's namespace, which is mounted at /etc/muster/cloud. Its key is
  # clouds.yaml for OpenStack, credentials.json for Google, and credentials for AWS.
  secretName: ""
  # More variables for Muster's programs, as in a container's env.
  env: []

# Where the records of node groups are kept: "secret" for Secrets in this cluster, or "cloud" for
# the cloud's own store. Keep to the one with which the groups were made.
store: secret
# An existing namespace for those Secrets. The programs can read and change all of its Secrets.
# The default is the release's.
storeNamespace: ""

# Members are Nodes of this cluster: wait for new ones, drain old ones, and repair by their readiness.
nodeHooks: true

bootstrap:
  kubeadm:
    # Offers "bootstrap: kubeadm" to node groups. The programs may then create Secrets in kube-system.
    enabled: false
    # The API server's host:port as machines reach it. The default is the one in cluster-info.
    server: ""
    tokenTTL: 20m

operator:
  enabled: false
  # Installs and upgrades the definitions of NodeGroup and LoadBalancer. They are never uninstalled.
  installCRDs: true
  replicas: 2
  resync: 1m
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The server that cluster-autoscaler calls.
autoscaler:
  enabled: false
  # The label of Nodes that have a GPU. The default is the one that the cloudControllerManager sets.
  gpuLabel: ""
  # What a Node keeps from Pods. It counts until one of a group's Nodes has been seen.
  reserved: {cpu: 100m, memory: 512Mi}
  # Offers TPU slices of several machines, which cluster-autoscaler never scales down.
  tpuSlices: false
  # Left empty, the chart makes certificates that last ten years, and keeps them through upgrades.
  # With "helm template" it cannot keep them, so name two Secrets of your own, each with tls.crt,
  # tls.key and ca.crt. Whoever has a client certificate from that authority can delete machines.
  tls:
    serverSecretName: ""
    clientSecretName: ""
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The stock cluster-autoscaler. It needs autoscaler.enabled.
clusterAutoscaler:
  enabled: false
  # Required: the Kubernetes project's image, at your cluster's minor version.
  image: ""
  # How long a call to the server may take. cluster-autoscaler's own default of 5s is too short for a busy cloud.
  grpcTimeout: 30s
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 300Mi}

cloudControllerManager:
  enabled: false
  # Each needs a control-plane Node of its own.
  replicas: 1
  # The configuration that docs/cloud-controller-manager.md describes.
  config: {}
  # For probes, on the loopback address of the Node.
  port: 10258
  nodeSelector:
    node-role.kubernetes.io/control-plane: ""
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# These are for every Pod. They must be able to run while the node groups are empty.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
podAnnotations: {}
