apiVersion: zalando.org/v1
kind: KopfExample
metadata:
  name: example
spec:
  duration: 1
