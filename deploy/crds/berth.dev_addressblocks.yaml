---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: addressblocks.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: AddressBlock
    listKind: AddressBlockList
    plural: addressblocks
    singular: addressblock
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cidr
      name: CIDR
      type: string
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.fixed
      name: Fixed
      type: boolean
    - jsonPath: .status.orphanedAt
      name: Orphaned
      priority: 1
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          AddressBlock is a node's claim on part of a pool. Its name is derived from
          its CIDR, so of two nodes that claim it the API server admits one.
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
            description: AddressBlockSpec says which node holds which addresses.
            properties:
              cededBy:
                description: CededBy is the UID of the block around this one, written
                  by that block's owner once it has let the address go.
                type: string
              cidr:
                description: CIDR is the block. A block of one address may lie inside
                  another node's block, and then overrides it.
                maxLength: 49
                type: string
                x-kubernetes-validations:
                - message: must be a CIDR in canonical form
                  rule: isCIDR(self) && string(cidr(self).masked()) == self
                - message: cidr cannot change
                  rule: self == oldSelf
              fixed:
                description: Fixed marks an address that a pod asked for. It goes
                  to no other pod.
                type: boolean
              mode:
                description: Mode is the pool's, kept here so that routes outlive
                  the pool.
                enum:
                - podsubnet
                - nodesubnet
                - overlay
                type: string
              node:
                description: Node owns the addresses. Only that node changes this,
                  or deletes the block while the Node exists.
                maxLength: 253
                minLength: 1
                type: string
              pool:
                description: Pool is the AddressPool that the block was claimed from.
                  The block may outlive it.
                maxLength: 253
                minLength: 1
                type: string
              wantedBy:
                description: WantedBy is a node that waits for this one address. The
                  owner hands it over once no pod has it.
                type: string
            required:
            - cidr
            - mode
            - node
            - pool
            type: object
          status:
            description: AddressBlockStatus is what the leading agent reports of a
              block.
            properties:
              orphanedAt:
                description: OrphanedAt is when the owner's Node was found deleted.
                  The grace period runs from here.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.node
    - jsonPath: .spec.pool
    served: true
    storage: true
    subresources: {}
