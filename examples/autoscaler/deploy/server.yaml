# Set the image and --owner, and put clouds.yaml in the Secret muster-cloud.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-autoscaler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-autoscaler
rules:
  # go test ./deploy -update writes these, from deploy/chart/rules.
  # For --node-hooks: to see whether Nodes are ready, and to drain them.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  # To model a group's template on its Nodes.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-autoscaler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-autoscaler}
subjects:
  - {kind: ServiceAccount, name: muster-autoscaler, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata:
  name: muster-autoscaler
  namespace: kube-system
spec:
  selector: {app.kubernetes.io/name: muster-autoscaler}
  ports:
    - {name: grpc, port: 8086, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-autoscaler
  namespace: kube-system
spec:
  # One at a time: each server counts sizes from its own snapshot.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: muster-autoscaler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster-autoscaler}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      serviceAccountName: muster-autoscaler
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: server
          image: muster-autoscaler:dev
          args:
            - --cloud=openstack://openstack
            - --owner=my-cluster
            - --listen=:8086
            - --health-listen=:8087
            - --tls-cert=/etc/muster/tls/tls.crt
            - --tls-key=/etc/muster/tls/tls.key
            - --client-ca=/etc/muster/tls/ca.crt
            - --node-hooks
            - --reserved=cpu=100m,memory=512Mi
          env:
            - {name: OS_CLIENT_CONFIG_FILE, value: /etc/muster/cloud/clouds.yaml}
          ports:
            - {name: grpc, containerPort: 8086}
            - {name: health, containerPort: 8087}
          # The port opens once the server has logged in to the cloud.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cloud, mountPath: /etc/muster/cloud, readOnly: true}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
      volumes:
        - name: cloud
          secret: {secretName: muster-cloud}
        - name: tls
          secret: {secretName: muster-autoscaler-server-tls}
