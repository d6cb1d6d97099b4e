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
      resources:
        requests: {cpu: 0.5, memory: 4096Mi}
