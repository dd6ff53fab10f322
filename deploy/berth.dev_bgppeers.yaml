---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: bgppeers.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: BGPPeer
    listKind: BGPPeerList
    plural: bgppeers
    singular: bgppeer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: Peer-ASN
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.established
      name: Established
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: BGPPeer is a router that nodes advertise their routes to.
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
            description: BGPPeerSpec says how nodes peer with one router.
            properties:
              dualStackAddressFamily:
                description: DualStackAddressFamily carries both families, not only
                  that of peerAddress.
                type: boolean
              ebgpMultiHop:
                description: EBGPMultiHop lets an eBGP router be more than one hop
                  away.
                type: boolean
              enableGracefulRestart:
                description: EnableGracefulRestart asks the router to keep a node's
                  routes while its berthd restarts.
                type: boolean
              gracefulRestartTime:
                description: GracefulRestartTime is how long the router is to keep
                  them. The default is 120s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be from 1s to 4095s
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('4095s')
              holdTime:
                description: |-
                  HoldTime is the hold time to offer, such as 9s. The default is three
                  times keepaliveTime, or 90s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be from 3s to 65535s
                  rule: duration(self) >= duration('3s') && duration(self) <= duration('65535s')
              installRoutes:
                description: InstallRoutes puts the routes that the router advertises
                  into the node's routing table.
                type: boolean
              keepaliveTime:
                description: KeepaliveTime defaults to a third of holdTime.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be from 1s to 21845s
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('21845s')
              myASN:
                description: MyASN is the nodes' autonomous system number.
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              nodeSelectors:
                description: NodeSelectors limits the peering to nodes that match
                  any of them. Empty means all.
                items:
                  description: |-
                    A label selector is a label query over a set of resources. The result of matchLabels and
                    matchExpressions are ANDed. An empty label selector matches all objects. A null
                    label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: matchExpressions is a list of label selector requirements.
                        The requirements are ANDed.
                      items:
                        description: |-
                          A label selector requirement is a selector that contains values, a key, and an operator that
                          relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies
                              to.
                            type: string
                          operator:
                            description: |-
                              operator represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: |-
                              values is an array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. This array is replaced during a strategic
                              merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: |-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 32
                type: array
              password:
                description: Password is a TCP-MD5 key. Whoever can read this resource
                  can read it.
                maxLength: 80
                type: string
              passwordSecret:
                description: PasswordSecret names a Secret in berthd's namespace whose
                  "password" is the TCP-MD5 key.
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              peerASN:
                description: PeerASN is the router's. The peering is iBGP when the
                  two are equal.
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              peerAddress:
                description: PeerAddress is the router's IPv4 or IPv6 address.
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: must be an address
                  rule: isIP(self)
              peerPort:
                description: PeerPort is the router's TCP port. The default is 179.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              routerID:
                description: RouterID defaults to the node's IPv4 address on the link
                  to the router.
                maxLength: 15
                type: string
                x-kubernetes-validations:
                - message: must be an IPv4 address other than 0.0.0.0
                  rule: isIP(self) && !self.contains(':') && self != '0.0.0.0'
              sourceAddress:
                description: SourceAddress is the node's address to connect from.
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: must be an address
                  rule: isIP(self)
            required:
            - myASN
            - peerASN
            - peerAddress
            type: object
            x-kubernetes-validations:
            - message: give password or passwordSecret, not both
              rule: '!(has(self.password) && has(self.passwordSecret))'
            - message: ebgpMultiHop is for eBGP, but myASN equals peerASN
              rule: '!has(self.ebgpMultiHop) || !self.ebgpMultiHop || self.myASN !=
                self.peerASN'
            - message: keepaliveTime must be shorter than holdTime
              rule: '!has(self.holdTime) || !has(self.keepaliveTime) || duration(self.keepaliveTime)
                < duration(self.holdTime)'
            - message: sourceAddress and peerAddress must be of one family
              rule: '!has(self.sourceAddress) || self.sourceAddress.contains('':'')
                == self.peerAddress.contains('':'')'
            - message: gracefulRestartTime needs enableGracefulRestart
              rule: '!has(self.gracefulRestartTime) || (has(self.enableGracefulRestart)
                && self.enableGracefulRestart)'
          status:
            description: BGPPeerStatus is what the agents report of a peering.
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
              established:
                description: Established counts the nodes whose session is up, out
                  of those selected, as in "2/3".
                type: string
              nodes:
                additionalProperties:
                  type: string
                description: 'Nodes holds each node''s last report: Established, or
                  Down and the reason.'
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
