# Three machines behind a load balancer. The names of the class, the network and the
# prefix are those of the emulator.
#
#   go run ./examples/fleet apply -f examples/fleet/ironcore.yaml --cloud 'ironcore://?emulator'
owner: fleet-demo

nodeGroups:
  - name: web
    size: 3
    zones: [az1, az2]
    template: {machineType: small, image: "registry.example/os:1", network: private, subnet: private-subnet}

loadBalancers:
  - name: web
    network: private
    warmUp: 5s
    drain: 5s
    listeners:
      - {protocol: TCP, port: 80}
    backends: {nodeGroups: [web]}
