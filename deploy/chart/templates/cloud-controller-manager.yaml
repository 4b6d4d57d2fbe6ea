{{- if .Values.cloudControllerManager.enabled }}
{{- $values := .Values.cloudControllerManager }}
{{- /* No Node is initialized, or has a Pod network, until this has run. */}}
{{- $tolerations := list
  (dict "key" "node.cloudprovider.kubernetes.io/uninitialized" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists" "effect" "NoSchedule") }}
{{- $this := dict "root" . "name" "cloud-controller-manager" "values" $values "tolerations" $tolerations }}
{{- $grants := list (list "" "cloud-controller-manager") (list "kube-system" "cloud-controller-manager-lease") }}
{{- $config := toYaml $values.config }}
{{ include "muster.rbac" (set $this "grants" $grants) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  # The port is the host's, so a new Pod cannot start beside the old one.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "muster.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.selector" $this | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "muster.pod" $this | nindent 6 }}
      hostNetwork: true
      dnsPolicy: Default
      containers:
        - {{- include "muster.container" $this | nindent 10 }}
          args:
            {{- include "muster.arg" (print "--cloud=" .Values.cloud.url) | nindent 12 }}
            - --cluster-name={{ .Values.owner }}
            - --cloud-config=/etc/muster/config/config.yaml
            - --bind-address=127.0.0.1
            - --secure-port={{ $values.port }}
            - --webhook-secure-port=0
            {{- include "muster.extraArgs" $this | nindent 12 }}
          env: {{ include "muster.cloudEnv" . }}
          ports:
            - {name: https, containerPort: {{ $values.port }}}
          # The port opens once the program has logged in to the cloud.
          startupProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: https, scheme: HTTPS}
          volumeMounts:
            - {name: config, mountPath: /etc/muster/config, readOnly: true}
            {{- include "muster.cloudMount" . | nindent 12 }}
      volumes:
        - name: config
          configMap: {name: {{ include "muster.name" $this }}}
        {{- include "muster.cloudVolume" . | nindent 8 }}
{{- end }}
