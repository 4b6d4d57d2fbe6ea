{{- if .Values.operator.enabled }}
{{- $this := dict "root" . "name" "operator" "values" .Values.operator }}
{{- $grants := list (list "" "operator") (list .Release.Namespace "operator-lease") }}
{{- $grants = concat $grants (include "muster.groupGrants" . | fromYamlArray) }}
{{ include "muster.rbac" (set $this "grants" $grants) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "muster.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.selector" $this | nindent 8 }}
      annotations: {{ .Values.podAnnotations | toJson }}
    spec:
      {{- include "muster.pod" $this | nindent 6 }}
      containers:
        - {{- include "muster.container" $this | nindent 10 }}
          args:
            {{- include "muster.groupArgs" . | nindent 12 }}
            - --resync={{ .Values.operator.resync }}
            - --leader-election-namespace={{ .Release.Namespace }}
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            {{- include "muster.extraArgs" $this | nindent 12 }}
          env: {{ include "muster.cloudEnv" . }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          # The port opens once the operator has logged in to the cloud.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          volumeMounts:
            {{- include "muster.cloudMount" . | nindent 12 }}
      volumes:
        {{- include "muster.cloudVolume" . | nindent 8 }}
{{- end }}
