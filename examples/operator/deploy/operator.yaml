# Set the image and --owner, and put clouds.yaml in the Secret muster-cloud.
# crds/ is written by go generate. For --store and --bootstrap, whose rights are not in role.yaml, use the Helm chart.
apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-operator
  namespace: muster-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-operator}
subjects:
  - {kind: ServiceAccount, name: muster-operator, namespace: muster-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-operator
  namespace: muster-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: muster-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster-operator}
    spec:
      serviceAccountName: muster-operator
      containers:
        - name: operator
          image: muster-operator:dev
          args:
            - --cloud=openstack://openstack
            - --owner=my-cluster
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
          env:
            - {name: OS_CLIENT_CONFIG_FILE, value: /etc/muster/clouds.yaml}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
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
            - {name: cloud, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: cloud
          secret: {secretName: muster-cloud}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-operator
  namespace: muster-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-operator}
subjects:
  - {kind: ServiceAccount, name: muster-operator, namespace: muster-system}
