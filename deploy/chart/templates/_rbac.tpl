{{/*
muster.rbac is a component's service account, with its rights. Besides the
component it takes "grants": a list of pairs, each a namespace ("" for the whole
cluster) and the name of a file in rules/. Each namespace gets one role.
*/}}
{{- define "muster.rbac" -}}
{{- $rules := dict }}
{{- range .grants }}
{{- $file := $.root.Files.Get (printf "rules/%s.yaml" (last .)) | required (print "there are no rules called " (last .)) }}
{{- $_ := set $rules (first .) (print (get $rules (first .)) $file) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
{{- /* Roles outside the release's namespace must not collide with those of a namesake in another. */}}
{{- $name := printf "%s:%s" .root.Release.Namespace (include "muster.name" .) }}
{{- range $namespace, $text := $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
rules:
  {{- $text | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "muster.name" $ }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* muster.groupGrants are the grants that muster.groupArgs call for, in YAML. */}}
{{- define "muster.groupGrants" -}}
{{- if .Values.nodeHooks }}
- ["", node-hooks]
{{- end }}
{{- if eq .Values.store "secret" }}
- [{{ include "muster.storeNamespace" . | quote }}, secret-store]
{{- end }}
{{- if .Values.bootstrap.kubeadm.enabled }}
- [kube-system, kubeadm-tokens]
- [kube-public, kubeadm-cluster-info]
{{- end }}
{{- end }}
