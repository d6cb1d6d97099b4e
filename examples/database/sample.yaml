# With no nodes, as under `trimtab dev`, it stays Progressing: its pods never start.
apiVersion: v1
kind: Secret
metadata:
  name: shop-login
stringData:
  password: change-me
---
apiVersion: example.com/v2
kind: Database
metadata:
  name: shop
spec:
  pools:
    - name: main
      replicas: 2
    - name: reports
      memory: 4096Mi
