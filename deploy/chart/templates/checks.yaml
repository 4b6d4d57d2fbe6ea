{{- /* What the schema cannot say as clearly. */}}
{{- with .Values }}
{{- $changesGroups := or .operator.enabled .autoscaler.enabled }}
{{- if not (or $changesGroups .cloudControllerManager.enabled) }}
{{- fail "set at least one of operator.enabled, autoscaler.enabled and cloudControllerManager.enabled" }}
{{- end }}
{{- if and .clusterAutoscaler.enabled (not .autoscaler.enabled) }}
{{- fail "clusterAutoscaler.enabled needs autoscaler.enabled, which is the server that it calls" }}
{{- end }}
{{- if and .clusterAutoscaler.enabled (not .clusterAutoscaler.image) }}
{{- fail "clusterAutoscaler.image is required" }}
{{- end }}
{{- if ne (empty .autoscaler.tls.serverSecretName) (empty .autoscaler.tls.clientSecretName) }}
{{- fail "set both of autoscaler.tls.serverSecretName and autoscaler.tls.clientSecretName, or neither" }}
{{- end }}
{{- if and $changesGroups (eq .store "secret") (eq (include "muster.storeNamespace" $) "kube-system") }}
{{- fail "store: secret would let the programs read every Secret in kube-system: install into another namespace, or set storeNamespace" }}
{{- end }}
{{- $sharesGlance := and (hasPrefix "openstack:" .cloud.url) (eq .store "cloud") }}
{{- if and $sharesGlance .operator.enabled .autoscaler.enabled }}
{{- fail "on OpenStack the operator and the autoscaler together need store: secret, since Glance takes one writer at a time" }}
{{- end }}
{{- end }}
