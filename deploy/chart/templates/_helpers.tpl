{{/*
Most of these take a component: a dict of "root" (the chart's context), "name"
(such as "operator") and "values" (that program's part of the values).
*/}}

{{/* muster.name is the name of a component's objects, such as muster-operator. */}}
{{- define "muster.name" -}}
{{ .root.Release.Name | trunc 36 | trimSuffix "-" }}-{{ .name }}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "muster.metadata" -}}
name: {{ include "muster.name" . }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "muster.selector" . | nindent 2 }}
{{- end }}

{{/* muster.pod is what the Pods of all components have in their spec. */}}
{{- define "muster.pod" -}}
{{- $all := .root.Values -}}
serviceAccountName: {{ include "muster.name" . }}
priorityClassName: {{ $all.priorityClassName | quote }}
nodeSelector: {{ merge (dict) (.values.nodeSelector | default dict) ($all.nodeSelector | default dict) | toJson }}
tolerations: {{ concat ($all.tolerations | default list) (.tolerations | default list) | toJson }}
affinity: {{ $all.affinity | default dict | toJson }}
{{- with $all.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* muster.container is what all containers have. */}}
{{- define "muster.container" -}}
name: {{ .name }}
image: {{ .values.image | default .root.Values.image.name | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
command: [/{{ .name }}]
resources: {{ .values.resources | default dict | toJson }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* muster.arg is one argument, as a list item. The kubelet would expand $(NAME) in it. */}}
{{- define "muster.arg" -}}
- {{ . | replace "$" "$$" | quote }}
{{- end }}

{{- define "muster.storeNamespace" -}}
{{ .Values.storeNamespace | default .Release.Namespace }}
{{- end }}

{{/* muster.groupArgs are the flags on which the programs that change node groups must agree. */}}
{{- define "muster.groupArgs" -}}
{{ include "muster.arg" (print "--cloud=" .Values.cloud.url) }}
- --owner={{ .Values.owner }}
- --node-hooks={{ .Values.nodeHooks }}
- --store={{ eq .Values.store "secret" | ternary (print "secret://" (include "muster.storeNamespace" .)) "cloud" }}
{{- with .Values.bootstrap.kubeadm }}
{{- if .enabled }}
- --bootstrap=kubeadm
- --kubeadm-token-ttl={{ .tokenTTL }}
{{- with .server }}
{{ include "muster.arg" (print "--kubeadm-server=" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "muster.extraArgs" -}}
{{- range .values.extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end }}

{{/* muster.cloudEnv points the cloud's SDK at the mounted Secret. */}}
{{- define "muster.cloudEnv" -}}
{{- $files := dict
  "openstack" (list "OS_CLIENT_CONFIG_FILE" "clouds.yaml")
  "gce" (list "GOOGLE_APPLICATION_CREDENTIALS" "credentials.json")
  "gke" (list "GOOGLE_APPLICATION_CREDENTIALS" "credentials.json")
  "aws" (list "AWS_SHARED_CREDENTIALS_FILE" "credentials") }}
{{- $file := get $files (.Values.cloud.url | splitList ":" | first) }}
{{- $env := .Values.cloud.env | default list }}
{{- if and $file .Values.cloud.secretName }}
{{- $env = prepend $env (dict "name" (first $file) "value" (print "/etc/muster/cloud/" (last $file))) }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{- define "muster.cloudMount" -}}
{{- if .Values.cloud.secretName -}}
- {name: cloud, mountPath: /etc/muster/cloud, readOnly: true}
{{- end }}
{{- end }}

{{- define "muster.cloudVolume" -}}
{{- with .Values.cloud.secretName -}}
- name: cloud
  secret: {secretName: {{ . | quote }}}
{{- end }}
{{- end }}
