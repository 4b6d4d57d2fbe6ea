{{- if .Values.autoscaler.enabled }}
{{- $this := dict "root" . "name" "autoscaler" "values" .Values.autoscaler }}
{{- $grants := include "muster.groupGrants" . | fromYamlArray }}
{{- if .Values.nodeHooks }}
{{- $grants = append $grants (list "" "watch-nodes") }}
{{- end }}
{{ include "muster.rbac" (set $this "grants" $grants) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" $this | nindent 4 }}
  ports:
    - {name: grpc, port: 8086, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  # One at a time: each server counts sizes from its own snapshot.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "muster.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.selector" $this | nindent 8 }}
      annotations: {{ merge (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false") .Values.podAnnotations | toJson }}
    spec:
      {{- include "muster.pod" $this | nindent 6 }}
      containers:
        - {{- include "muster.container" $this | nindent 10 }}
          args:
            {{- include "muster.groupArgs" . | nindent 12 }}
            - --listen=:8086
            - --health-listen=:8087
            - --tls-cert=/etc/muster/tls/tls.crt
            - --tls-key=/etc/muster/tls/tls.key
            - --client-ca=/etc/muster/tls/ca.crt
            - --tpu-slices={{ .Values.autoscaler.tpuSlices }}
            {{- range $resource, $amount := .Values.autoscaler.reserved }}
            {{ include "muster.arg" (printf "--reserved=%s=%v" $resource $amount) }}
            {{- end }}
            {{- with .Values.autoscaler.gpuLabel }}
            {{ include "muster.arg" (print "--gpu-label=" .) }}
            {{- end }}
            {{- include "muster.extraArgs" $this | nindent 12 }}
          env: {{ include "muster.cloudEnv" . }}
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
          volumeMounts:
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            {{- include "muster.cloudMount" . | nindent 12 }}
      volumes:
        - name: tls
          secret: {secretName: {{ .Values.autoscaler.tls.serverSecretName | default (print (include "muster.name" $this) "-server-tls") | quote }}}
        {{- include "muster.cloudVolume" . | nindent 8 }}
{{- end }}
