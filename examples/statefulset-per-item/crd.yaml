apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cluster, plural: clusters, singular: cluster}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                types:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, replicas]
                    properties:
                      name: {type: string}
                      replicas: {type: integer, minimum: 0}
            status:
              type: object
              properties:
                node_group:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      statefulSet: {type: string}
                      replicas: {type: integer}
