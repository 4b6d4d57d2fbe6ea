# EC2 instances in the default VPC, behind a Network Load Balancer. With no account:
#
#   go run ./examples/fleet apply -f examples/fleet/aws.yaml --cloud 'aws://?emulator'
#
# On an account, use --cloud aws://us-east-1/BUCKET. The machines serve nothing
# until their user data starts a web server.
owner: fleet-demo

nodeGroups:
  - name: web
    size: 4
    zones: [us-east-1a, us-east-1b]
    template:
      machineType: t3.small
      image: /aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64
      spot: true
    fallback:
      alternatives: [{spot: false}]

loadBalancers:
  - name: web
    openFirewall: true
    listeners:
      - {protocol: TCP, port: 80, backendPort: 8080, healthCheck: {protocol: HTTP, path: /healthz}}
    backends: {nodeGroups: [web]}
