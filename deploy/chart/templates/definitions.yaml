{{- /* These are not in crds/, which Helm never upgrades: an old definition silently drops a new field. */}}
{{- if and .Values.operator.enabled .Values.operator.installCRDs }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $definition := $.Files.Get $path | fromYaml }}
{{- /* Deleting a definition deletes its resources, and with them the machines. */}}
{{- $_ := set $definition.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
