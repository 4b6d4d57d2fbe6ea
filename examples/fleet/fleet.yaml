# Three servers behind a load balancer, and a bastion. The names of the machine
# type, the image and the network are those of the mock and of the OpenStack lab.
#
#   go run ./examples/fleet apply -f examples/fleet/fleet.yaml
owner: fleet-demo

nodeGroups:
  - name: web
    size: 3
    zones: [az1, az2]
    rollout: {maxSurge: 1, maxUnavailable: 0}
    template:
      machineType: small
      image: tiny
      network: private
      labels: {tier: web, version: 1.10}
      userData: |
        #cloud-config
        packages: [nginx]
        write_files:
          - path: /etc/nginx/conf.d/web.conf
            content: "server { listen 8080; return 200 'hello'; }"

instances:
  - name: bastion
    zone: az1
    template: {machineType: small, image: tiny, network: private, publicIP: true}

loadBalancers:
  - name: web
    network: private
    openFirewall: true
    warmUp: 5s # Make it as long as your image takes to listen.
    drain: 5s  # Make it longer than your longest request.
    listeners:
      - {protocol: TCP, port: 80, backendPort: 8080, healthCheck: {protocol: HTTP, path: /healthz}}
    backends: {nodeGroups: [web]}
