# The workload on AWS for fleet. NAME and SIZE are filled in for each step.
owner: NAME
nodeGroups:
  - name: NAME
    size: SIZE
    zones: [us-east-1a]
    template: {machineType: t3.small, image: ami-1e749f67}
loadBalancers:
  - name: NAME
    listeners:
      - {port: 80}
    backends: {nodeGroups: [NAME]}
