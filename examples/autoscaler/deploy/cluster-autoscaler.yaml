# The stock autoscaler, pointed at server.yaml. Use the image whose minor
# version is your cluster's. If you install it from its chart instead, keep the
# ConfigMap, the flags and the two volumes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-muster
  namespace: kube-system
data:
  provider.yaml: |
    address: muster-autoscaler.kube-system.svc:8086
    cert: /etc/muster/tls/tls.crt
    key: /etc/muster/tls/tls.key
    cacert: /etc/muster/tls/ca.crt
    # The default of 5s is too short for a busy cloud.
    grpc_timeout: 30s
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-autoscaler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cluster-autoscaler
rules:
  # go test ./deploy -update writes these, from deploy/chart/rules.
  # To simulate the scheduler.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [get, list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [get, list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [get, list, watch]
  # To taint and drain Nodes, and to say why.
  - {apiGroups: [""], resources: [nodes], verbs: [patch, update]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cluster-autoscaler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-autoscaler}
subjects:
  - {kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cluster-autoscaler
  namespace: kube-system
rules:
  # go test ./deploy -update writes these, from deploy/chart/rules.
  # For its status, and for leader election.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [delete, get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cluster-autoscaler
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cluster-autoscaler}
subjects:
  - {kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-autoscaler
  namespace: kube-system
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cluster-autoscaler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cluster-autoscaler}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      serviceAccountName: cluster-autoscaler
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: cluster-autoscaler
          image: registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.0
          command: [/cluster-autoscaler]
          args:
            - --cloud-provider=externalgrpc
            - --cloud-config=/etc/muster/config/provider.yaml
            # A Node that waits for the cloud-controller-manager is still starting, so it needs no substitute.
            - --startup-taint=node.cloudprovider.kubernetes.io/uninitialized
            # Keeps the zones of one group even, whatever their storage driver calls them.
            - --balance-similar-node-groups
            - --balancing-ignore-label=topology.cinder.csi.openstack.org/zone
          resources:
            requests: {cpu: 100m, memory: 300Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/muster/config, readOnly: true}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: cluster-autoscaler-muster}
        - name: tls
          secret: {secretName: muster-autoscaler-client-tls}
