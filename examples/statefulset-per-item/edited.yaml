apiVersion: example.com/v1
kind: Cluster
metadata:
  name: search
spec:
  types:
    - {name: type-c, replicas: 5}
    - {name: type-a, replicas: 3}
