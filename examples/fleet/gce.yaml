# Four web servers behind a passthrough load balancer. With no account:
#
#   go run ./examples/fleet apply -f examples/fleet/gce.yaml --cloud 'gce://?emulator'
owner: fleet-demo

nodeGroups:
  - name: web
    size: 4
    zones: [us-central1-a, us-central1-b]
    template: {machineType: e2-small, image: debian-12, network: default}
    extensions:
      gce:
        metadata:
          # The machines have no route to the internet, so this uses only what the image has.
          startup-script: |
            mkdir -p /srv/www && hostname > /srv/www/index.html
            systemd-run python3 -m http.server 80 --directory /srv/www

loadBalancers:
  - name: web
    network: default
    openFirewall: true
    drain: 10s
    listeners:
      # Only members that pass the check get connections, and a roll waits for it.
      - {protocol: TCP, port: 80, healthCheck: {protocol: HTTP, path: /}}
    backends: {nodeGroups: [web]}
