---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: loadbalancers.muster.example.com
spec:
  group: muster.example.com
  names:
    kind: LoadBalancer
    listKind: LoadBalancerList
    plural: loadbalancers
    singular: loadbalancer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.hostname
      name: Hostname
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: LoadBalancer is a layer-4 load balancer. It follows the NodeGroups
          that its backends name.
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
            description: LoadBalancerSpec describes a layer-4 load balancer.
            properties:
              address:
                description: Address is an IP address to use. It is borrowed, and
                  never released.
                type: string
              backends:
                description: Backends left out are managed elsewhere. Empty means
                  none.
                properties:
                  instances:
                    description: Instances are names or provider IDs, of anyone's
                      instances.
                    items:
                      type: string
                    type: array
                  nodeGroups:
                    description: NodeGroups are the owner's groups. The load balancer
                      follows their members.
                    items:
                      type: string
                    type: array
                type: object
              description:
                type: string
              drain:
                description: Drain is how long a node group's machine is kept after
                  it has left, for its connections to end.
                pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                type: string
              extensions:
                description: Extensions hold the settings of single providers.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              internal:
                description: Internal keeps the address inside the network.
                type: boolean
              ipFamily:
                description: IPFamily is the kind of a load balancer's address. The
                  default is IPv4.
                enum:
                - IPv4
                - IPv6
                type: string
              listeners:
                description: Listeners are told apart by protocol and port. At least
                  one is needed.
                items:
                  description: Listener is one port of a load balancer.
                  properties:
                    backendPort:
                      description: BackendPort defaults to Port. Only some clouds
                        can map ports.
                      type: integer
                    healthCheck:
                      description: HealthCheck left out means none, or a default one
                        where the cloud needs one.
                      properties:
                        interval:
                          description: Interval and Timeout are in whole seconds.
                          pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                          type: string
                        path:
                          description: Path is for HTTP and HTTPS, and defaults to
                            "/".
                          type: string
                        port:
                          description: Port defaults to the listener's backend port.
                          type: integer
                        protocol:
                          description: Protocol defaults to HTTP when Path is set,
                            and otherwise to the listener's.
                          type: string
                        threshold:
                          description: Threshold is how many probes in a row change
                            a backend's health.
                          type: integer
                        timeout:
                          pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                          type: string
                      type: object
                    idleTimeout:
                      description: IdleTimeout is how long a connection may be silent,
                        in whole seconds.
                      pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                      type: string
                    port:
                      type: integer
                    protocol:
                      description: Protocol is TCP, the default, or UDP.
                      type: string
                    proxyProtocol:
                      description: ProxyProtocol has the load balancer tell backends
                        the client's address. It is for TCP only.
                      enum:
                      - V1
                      - V2
                      type: string
                  required:
                  - port
                  type: object
                type: array
              name:
                description: Name is unique among the owner's load balancers.
                type: string
              network:
                type: string
              openFirewall:
                description: OpenFirewall lets clients and probes reach the backends'
                  ports, and nothing more.
                type: boolean
              sessionAffinity:
                description: SessionAffinity says whether a client keeps its backend.
                enum:
                - None
                - ClientIP
                type: string
              sourceRanges:
                description: SourceRanges are the CIDRs that may connect. None means
                  everyone.
                items:
                  type: string
                type: array
              subnet:
                type: string
              warmUp:
                description: WarmUp is how long a machine must have run before it
                  joins. With it, a member must also pass Options.Ready.
                pattern: ^(0|([0-9]{1,5}([.][0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,4})$
                type: string
            required:
            - listeners
            type: object
          status:
            description: LoadBalancerStatus is the load balancer as the cloud last
              showed it.
            properties:
              address:
                description: Address is the one that clients connect to.
                type: string
              addresses:
                description: Addresses are all of them, where the cloud gives one
                  for each zone.
                items:
                  type: string
                type: array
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
              hostname:
                description: Hostname is the name that the cloud gives it, if any.
                  Its addresses may then change.
                type: string
              listeners:
                items:
                  description: ListenerStatus counts the machines behind one port.
                    Those whose health the cloud does not report count only as Backends.
                  properties:
                    backends:
                      type: integer
                    healthy:
                      type: integer
                    port:
                      type: integer
                    protocol:
                      description: Protocol is that of a listener or a health check.
                        Any case is accepted.
                      type: string
                    unhealthy:
                      type: integer
                  required:
                  - backends
                  - port
                  - protocol
                  type: object
                type: array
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
      status: {}
