apiVersion: example.com/v2
kind: Cache
metadata:
  name: example
spec:
  size: 3
  zone: north
  users:
    - name: ann
      readOnly: true
