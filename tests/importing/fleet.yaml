# One of each thing that a CRD can say.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleets.imported.k8s.io
  labels: {part-of: harbour}
  annotations: {api-approved.kubernetes.io: "unapproved, for a test"}
spec:
  group: imported.k8s.io
  scope: Cluster
  names: {kind: Fleet, plural: fleets, singular: armada, listKind: Fleets, shortNames: [flt], categories: [afloat]}
  versions:
    - name: v1alpha1
      served: false
      storage: false
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      subresources: {status: {}, scale: {specReplicasPath: .spec.n, statusReplicasPath: .status.n}}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      deprecationWarning: Use v1.
      additionalPrinterColumns:
        - {name: Gone, type: integer, format: int32, priority: 2, jsonPath: .spec.gone}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {size: {type: integer}}}
            status: {type: object, properties: {size: {type: integer}}}
    - name: v1
      served: true
      storage: true
      selectableFields: [{jsonPath: .spec.class}]
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size, description: How many ships.}
        - {name: Ready, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          description: Ships that sail together.
          type: object
          required: [spec]
          x-kubernetes-validations: [{rule: "self.metadata.name != 'ghost'"}]
          properties:
            metadata: {type: object, properties: {name: {type: string, maxLength: 12}}}
            spec:
              type: object
              not: {required: [import, schema]}
              properties:
                size: {type: integer, format: int32, minimum: 1, maximum: 9, default: 3, description: How many ships.}
                tons: {type: integer, format: int32}
                speed: {type: number, minimum: 0.5, exclusiveMinimum: true, multipleOf: 0.25}
                class: {type: string, enum: [cargo, ferry], default: cargo}
                import: {type: boolean}
                schema: {type: string, nullable: true}
                register: {type: string, pattern: '^\w+\Q.\E\d$', default: a.1}
                home-port: {type: string, format: uri}
                homePort: {type: string, maxLength: 3}
                home_port: {type: integer}
                größe: {type: integer}
                launched: {type: string, format: date-time, default: "2030-01-31T12:00:00Z"}
                berth: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
                cargo: {x-kubernetes-preserve-unknown-fields: true}
                nothing: {type: object}
                manifest: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                flags: {type: array, x-kubernetes-list-type: set, items: {type: string, description: A country.}}
                crews: {type: object, maxProperties: 2, additionalProperties: {type: integer, nullable: true}}
                stops:
                  type: array
                  x-kubernetes-list-type: set
                  items: {type: object, x-kubernetes-map-type: atomic, properties: {day: {type: integer}}}
                owner:
                  type: string
                  maxLength: 20
                  x-kubernetes-validations:
                    - {rule: "oldSelf.hasValue() || self != 'nobody'", optionalOldSelf: true, message: needs an owner}
                flagship:
                  description: The first ship.
                  type: object
                  default: {name: first, sails: 2}
                  required: [name]
                  oneOf: &driven [{required: [sails]}, {required: [engine]}]
                  properties:
                    name: {type: string, maxLength: 9, description: What it is called.}
                    sails: {type: integer}
                    engine: {type: string}
                ships:
                  type: array
                  maxItems: 3
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  x-kubernetes-validations:
                    - {rule: "self.all(s, s.name != 'wreck')", messageExpression: "'no wrecks'", reason: FieldValueForbidden}
                  items:
                    description: Another ship.
                    type: object
                    required: [name]
                    oneOf: *driven
                    properties:
                      name: {type: string, maxLength: 9, description: Its name.}
                      sails: {type: integer}
                      engine: {type: string}
            status:
              type: object
              default: {conditions: [{type: Ready, status: Unknown}]}
              properties:
                size: {type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [type, status]
                    properties: {type: {type: string}, status: {type: string, default: Unknown}}
