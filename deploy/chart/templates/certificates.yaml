{{- /*
Mutual TLS between cluster-autoscaler and the server. The authority's key is thrown away, so it
signs nothing else. To renew, delete either Secret, upgrade, and restart cluster-autoscaler.
*/}}
{{- if and .Values.autoscaler.enabled (not .Values.autoscaler.tls.serverSecretName) }}
{{- $this := dict "root" . "name" "autoscaler" }}
{{- $name := include "muster.name" $this }}
{{- $data := dict }}
{{- range $side := list "server" "client" }}
{{- with (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $name $side)).data }}
{{- $_ := set $data $side . }}
{{- end }}
{{- end }}

{{- if ne (len $data) 2 }}
{{- $days := 3650 }}
{{- $authority := genCAWithKey $name $days (genPrivateKey "ecdsa") }}
{{- $hosts := dict "server" (list (printf "%s.%s.svc" $name .Release.Namespace)) "client" (list) }}
{{- range $side, $names := $hosts }}
{{- $pair := genSignedCertWithKey $side nil $names $days $authority (genPrivateKey "ecdsa") }}
{{- $_ := set $data $side (dict "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) "ca.crt" (b64enc $authority.Cert)) }}
{{- end }}
{{- end }}

{{- range $side, $files := $data }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (set $this "suffix" (printf "-%s-tls" $side)) | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $files }}
{{- end }}
{{- end }}
