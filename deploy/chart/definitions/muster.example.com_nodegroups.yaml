---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: nodegroups.muster.example.com
spec:
  group: muster.example.com
  names:
    kind: NodeGroup
    listKind: NodeGroupList
    plural: nodegroups
    singular: nodegroup
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.size
      name: Size
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.outdated
      name: Outdated
      type: integer
    - jsonPath: .status.fallback
      name: Fallback
      priority: 1
      type: integer
    - jsonPath: .status.unhealthy
      name: Unhealthy
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeGroup is a set of like machines.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: NodeGroupSpec describes a set of like instances.
            properties:
              bootstrap:
                description: |-
                  Bootstrap names the entry of Options.Bootstrap that makes each new machine's user data.
                  Like Fallback and Repair it is no part of the template, so changing it replaces no member.
                type: string
              bounds:
                description: Bounds limit resizing. They turn on no autoscaler.
                properties:
                  max:
                    type: integer
                  min:
                    type: integer
                required:
                - max
                type: object
              extensions:
                description: Extensions hold the settings of single providers.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              fallback:
                description: Fallback says what a member may run when the cloud has
                  no room for the template.
                properties:
                  alternatives:
                    description: Alternatives are choices 1 and up.
                    items:
                      description: Alternative overrides some of a template's fields.
                      properties:
                        accelerators:
                          items:
                            description: Accelerator is a number of GPUs or TPU chips
                              of one type, on each machine.
                            properties:
                              count:
                                type: integer
                              type:
                                type: string
                            required:
                            - count
                            - type
                            type: object
                          type: array
                        diskType:
                          type: string
                        image:
                          type: string
                        machineType:
                          type: string
                        reservation:
                          description: Reservation says which reserved capacity a
                            machine may use.
                          properties:
                            affinity:
                              description: Affinity is Specific when Name is set,
                                and otherwise Any.
                              enum:
                              - Any
                              - None
                              - Specific
                              type: string
                            name:
                              type: string
                          type: object
                        spot:
                          type: boolean
                      type: object
                    maxItems: 8
                    type: array
                  otherZones:
                    description: |-
                      OtherZones lets a member that its zone cannot hold move to another of the
                      group's zones, before it tries the next choice. The total size stays.
                    type: boolean
                  returnAfter:
                    description: |-
                      ReturnAfter is how long a member runs a later choice before an earlier one
                      is tried in its place, one member at a time. Left out, members stay as they are.
                    pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                    type: string
                type: object
              name:
                description: Name is unique among the owner's node groups.
                type: string
              repair:
                description: Repair replaces members that stay stopped, failed or
                  unhealthy.
                properties:
                  after:
                    description: After is how long the member must have been so. It
                      must also allow for a new machine to become healthy.
                    pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                    type: string
                  maxAtOnce:
                    description: MaxAtOnce is how many members may be under repair.
                      The default is 1.
                    type: integer
                required:
                - after
                type: object
              rollout:
                description: Rollout says how a new template reaches the members.
                properties:
                  manual:
                    description: |-
                      Manual stores a new template for new members, and leaves the replacing
                      of old ones to ReplaceMembers.
                    type: boolean
                  maxSurge:
                    description: MaxSurge is how many members may exist above the
                      size. The default is 1.
                    type: integer
                  maxUnavailable:
                    description: MaxUnavailable is how far below the size the ready
                      members may fall.
                    type: integer
                  progressDeadline:
                    description: |-
                      ProgressDeadline is how long a call waits on this group with nothing
                      changing before it fails. The default is the client's.
                    pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                    type: string
                type: object
              size:
                description: |-
                  Size is the total over all zones. Left out, the size stays what it is,
                  and a new group starts at Bounds.Min.
                type: integer
              template:
                description: Template describes each member.
                properties:
                  accelerators:
                    items:
                      description: Accelerator is a number of GPUs or TPU chips of
                        one type, on each machine.
                      properties:
                        count:
                          type: integer
                        type:
                          type: string
                      required:
                      - count
                      - type
                      type: object
                    type: array
                  additionalNetworks:
                    description: AdditionalNetworks each get one more network interface.
                    items:
                      description: NetworkAttachment names the network of one interface.
                      properties:
                        network:
                          type: string
                        subnet:
                          type: string
                      required:
                      - network
                      type: object
                    type: array
                  diskGB:
                    description: DiskGB and DiskType describe the boot disk.
                    type: integer
                  diskType:
                    type: string
                  disks:
                    description: Disks are empty data volumes, attached in this order.
                    items:
                      description: Disk is a data volume.
                      properties:
                        keep:
                          description: Keep leaves the volume when its machine is
                            deleted. By default it goes too.
                          type: boolean
                        sizeGB:
                          type: integer
                        type:
                          type: string
                      required:
                      - sizeGB
                      type: object
                    type: array
                  image:
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: |-
                      Labels are the cloud's labels or metadata. Keys that begin with "muster"
                      are reserved for ownership marks.
                    type: object
                  machineType:
                    type: string
                  network:
                    type: string
                  nodeLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      NodeLabels and Taints are those of the Kubernetes Node. GKE applies them.
                      Elsewhere they tell a bootstrap function and an autoscaler what to register.
                    type: object
                  placement:
                    description: Placement says how machines lie relative to each
                      other.
                    properties:
                      compact:
                        description: Compact puts them close together.
                        type: boolean
                      policy:
                        description: Policy names one of the cloud's placement policies
                          or server groups.
                        type: string
                      tpuTopology:
                        description: TPUTopology, such as "2x2x4", makes the group
                          one TPU slice.
                        type: string
                    type: object
                  publicIP:
                    description: PublicIP gives the machine an external address that
                      lives as long as it does.
                    type: boolean
                  reservation:
                    description: Reservation says which reserved capacity a machine
                      may use.
                    properties:
                      affinity:
                        description: Affinity is Specific when Name is set, and otherwise
                          Any.
                        enum:
                        - Any
                        - None
                        - Specific
                        type: string
                      name:
                        type: string
                    type: object
                  spot:
                    description: Spot asks for capacity that the cloud may take back.
                    type: boolean
                  subnet:
                    type: string
                  taints:
                    items:
                      description: Taint is a Kubernetes taint.
                      properties:
                        effect:
                          description: TaintEffect is a taint's effect, in Kubernetes'
                            spelling.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                        value:
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    type: array
                  userData:
                    description: |-
                      UserData is a machine's boot configuration. It often holds secrets, so fmt
                      and slog print it redacted. JSON keeps it, since specs are stored that way.
                    type: string
                required:
                - machineType
                type: object
              zones:
                description: |-
                  Zones are where members go. Left out, they stay what they are, and for a
                  new group the cloud chooses.
                items:
                  type: string
                type: array
            required:
            - template
            type: object
          status:
            description: NodeGroupStatus is the group as the cloud last showed it.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fallback:
                description: Fallback counts the members that have taken one of the
                  alternatives in spec.fallback.
                type: integer
              outdated:
                description: Outdated counts the members that do not run the current
                  template.
                type: integer
              repairPaused:
                description: RepairPaused says that too many members are unhealthy
                  for any to be replaced.
                type: boolean
              running:
                description: Running counts the members that run and are not leaving.
                type: integer
              size:
                description: Size is the size that the cloud is working toward.
                type: integer
              unhealthy:
                description: Unhealthy counts the members that spec.repair will replace
                  unless they recover.
                type: integer
            required:
            - outdated
            - running
            - size
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: spec.name must be left out, or equal metadata.name
          rule: '!has(self.spec.name) || self.spec.name == self.metadata.name'
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.running
      status: {}
