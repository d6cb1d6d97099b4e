apiVersion: example.com/v1
kind: Cluster
metadata:
  name: search
spec:
  types:
    - {name: type-a, replicas: 2}
    - {name: type-b, replicas: 4}
