# An object of each built-in kind that a fresh control plane has none of. They are only dry runs.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Endpoints, metadata: {name: a}, subsets: [{addresses: [{ip: 10.1.1.1}], ports: [{port: 80}]}]}
  - {apiVersion: v1, kind: Event, metadata: {name: a}, involvedObject: {kind: Namespace, name: a, namespace: default}}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {}}
  - {apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDRs: [10.2.0.0/24]}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: a}
    spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /a}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: a}
    spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: a}
    spec: &pod
      containers:
        - name: a
          image: a
          env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{containerPort: 80, name: web}]
          resources: {limits: {cpu: 0.5, memory: 1Gi}}
          readinessProbe: {httpGet: {port: web}}
          livenessProbe: {grpc: {port: 80}}
      volumes: [{name: a, emptyDir: {}}, {name: b, downwardAPI: {}}, {name: c, projected: {}}]
  - {apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: &template {metadata: {labels: {a: b}}, spec: *pod}}
  - {apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {template: *template}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {pods: 3}}}
  - {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: b, empty: ""}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: a}, imagePullSecrets: [{name: a}]}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata: {name: a}
    webhooks: &webhooks
      - {name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1:1"}}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: a}, webhooks: *webhooks}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: a}
    spec:
      matchConstraints: {resourceRules: [{apiGroups: [a], apiVersions: [v1], operations: [CREATE], resources: [a]}]}
      validations: [{expression: "true"}]
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: a}, spec: {policyName: a, validationActions: [Warn]}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: samples.one.example.com}
    spec:
      group: one.example.com
      scope: Namespaced
      names: {kind: Sample, plural: samples}
      versions:
        - name: v1
          served: true
          storage: true
          subresources: {status: {}}
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: {type: array, items: {type: integer, maximum: 3, not: {enum: [2]}}, x-kubernetes-list-type: set}
  - {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: a}, revision: 1, data: {a: null}}
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a}, spec: &workload {selector: {matchLabels: {a: b}}, template: *template}}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: *workload}
  - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: a}, spec: *workload}
  - {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {<<: *workload, volumeClaimTemplates: [{metadata: {name: d}, spec: *claim}]}}
  - {apiVersion: authentication.k8s.io/v1, kind: SelfSubjectReview}
  - {apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: a}}
  - {apiVersion: authorization.k8s.io/v1, kind: LocalSubjectAccessReview, spec: {user: a, resourceAttributes: {namespace: default}}}
  - {apiVersion: authorization.k8s.io/v1, kind: SelfSubjectAccessReview, spec: {resourceAttributes: {}}}
  - {apiVersion: authorization.k8s.io/v1, kind: SelfSubjectRulesReview, spec: {namespace: default}}
  - {apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: a, resourceAttributes: {}}}
  - apiVersion: autoscaling/v1
    kind: HorizontalPodAutoscaler
    metadata: {name: a}
    spec: &scaled {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
  - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: b}, spec: *scaled}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: &job {template: {spec: {<<: *pod, restartPolicy: Never}}}}
  - {apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: "@daily", jobTemplate: {spec: *job}}}
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: a}
    spec: {acquireTime: "2030-01-02T03:04:05.000000Z", renewTime: "2030-01-02T03:04:05.120000Z"}
  - {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4}
  - apiVersion: events.k8s.io/v1
    kind: Event
    metadata: {name: b}
    eventTime: "2030-01-02T03:04:05.000000Z"
    regarding: {kind: Pod, name: a, namespace: default}
    reportingController: example.com/a
    reportingInstance: a
    action: A
    reason: A
    type: Normal
  - {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}, spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}}
  - {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: a}, spec: {controller: example.com/a}}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}, {}]}}
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: a}, handler: a}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 50%}}
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: a}, spec: {}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: a}, spec: {}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: a}, spec: {spec: {}}}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: a}
    spec: {driver: a.example.com, allNodes: true, pool: {name: a, generation: 1, resourceSliceCount: 1}, devices: [{name: a, attributes: {a: {int: 1}, b: {bool: false}}}]}
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: a}, spec: {}}
  - {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a}, spec: {}}
  - {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: a}, storageClassName: a}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a}, provisioner: example.com/a}
  - {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a}, spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}}
  - {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: a}, driverName: a, parameters: {a: b}}
