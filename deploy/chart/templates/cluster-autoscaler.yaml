{{- if .Values.clusterAutoscaler.enabled }}
{{- $this := dict "root" . "name" "cluster-autoscaler" "values" .Values.clusterAutoscaler }}
{{- $server := include "muster.name" (dict "root" . "name" "autoscaler") }}
{{- $grants := list (list "" "cluster-autoscaler") (list .Release.Namespace "cluster-autoscaler-lease") }}
{{- $config := dict
  "address" (printf "%s.%s.svc:8086" $server .Release.Namespace)
  "cert" "/etc/muster/tls/tls.crt"
  "key" "/etc/muster/tls/tls.key"
  "cacert" "/etc/muster/tls/ca.crt"
  "grpc_timeout" .Values.clusterAutoscaler.grpcTimeout | toYaml }}
{{ include "muster.rbac" (set $this "grants" $grants) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
data:
  provider.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "muster.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.selector" $this | nindent 8 }}
      annotations: {{ merge (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "checksum/config" (sha256sum $config)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "muster.pod" $this | nindent 6 }}
      containers:
        - {{- include "muster.container" $this | nindent 10 }}
          args:
            - --cloud-provider=externalgrpc
            - --cloud-config=/etc/muster/config/provider.yaml
            - --namespace={{ .Release.Namespace }}
            # A Node that waits for the cloud-controller-manager is still starting, so it needs no substitute.
            - --startup-taint=node.cloudprovider.kubernetes.io/uninitialized
            # Keeps the zones of one group even, whatever their storage drivers call them.
            - --balance-similar-node-groups
            - --balancing-ignore-label=topology.cinder.csi.openstack.org/zone
            - --balancing-ignore-label=topology.ebs.csi.aws.com/zone
            - --balancing-ignore-label=topology.gke.io/zone
            {{- include "muster.extraArgs" $this | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: metrics}
          volumeMounts:
            - {name: config, mountPath: /etc/muster/config, readOnly: true}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ include "muster.name" $this }}}
        - name: tls
          secret: {secretName: {{ .Values.autoscaler.tls.clientSecretName | default (print $server "-client-tls") | quote }}}
{{- end }}
