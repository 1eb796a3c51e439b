# Made from helm/lockstep by scripts/manifests.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelservers.lockstep.dev
spec:
  group: lockstep.dev
  scope: Namespaced
  names:
    kind: ModelServer
    listKind: ModelServerList
    plural: modelservers
    singular: modelserver
    shortNames: [ms]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .spec.model}
        - {name: TP, type: integer, jsonPath: .spec.tensorParallelSize}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Last incident, type: date, jsonPath: .status.lastIncident.time}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Device, type: string, jsonPath: .spec.device, priority: 1}
        - {name: URL, type: string, jsonPath: .status.url, priority: 1}
        - {name: Commit, type: string, jsonPath: .status.commit, priority: 1}
        - {name: Operator, type: string, jsonPath: .status.operator, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A language model behind an OpenAI-compatible Service of the same name, on port 8000.
            Routers spread requests over worker pods, each of which runs one tensor-parallel group.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
              message: >-
                the name is also that of a Service, so it must be at most 63 lower-case letters,
                digits and dashes, and start with a letter
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What to serve, and on what.
              type: object
              required: [model]
              x-kubernetes-validations:
                - rule: "!has(self.revision) || !self.model.matches('^[/.]')"
                  message: revision is for a hub id, and this model is a folder
              properties:
                model:
                  description: >-
                    An id on the Hugging Face hub, such as Qwen/Qwen2.5-0.5B-Instruct, or a folder
                    on `storage`, such as /models/qwen.
                  type: string
                  maxLength: 1024
                  x-kubernetes-validations:
                    - rule: self.matches('^([/.][^[:cntrl:]]*|\\w[\\w.-]*(/\\w[\\w.-]*)?)$')
                      message: must be a hub id (owner/name) or a folder (/models/name)
                revision:
                  description: >-
                    The hub model's branch, tag or commit; main by default. The commit that the
                    first worker finds is kept for all later ones, until this field or `model`
                    changes.
                  type: string
                  maxLength: 255
                  x-kubernetes-validations:
                    - rule: self.matches('^[^[:cntrl:] ~^:?*]+$')
                      message: must be a branch, tag or commit
                servedModelName:
                  description: >-
                    The model's name in the API; `model` by default. Set it if clients are to keep
                    one name across a change of model.
                  type: string
                  minLength: 1
                  maxLength: 255
                  pattern: '^[^\x00-\x1f]*$'
                replicas:
                  description: Worker pods. At 0, requests wait in the routers.
                  type: integer
                  format: int32
                  minimum: 0
                  default: 1
                tensorParallelSize:
                  description: Ranks in each worker pod, and with device cuda its GPUs.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 128
                  default: 1
                device:
                  description: Where the model runs.
                  type: string
                  enum: [cpu, cuda]
                  default: cpu
                image:
                  description: The workers' image, in place of the operator's for this device.
                  type: string
                  pattern: '^\S+$'
                storage:
                  description: >-
                    One volume source, as in a pod, mounted at /models. It holds the hub cache, in
                    /models/hub, or folders of weights, and may be read-only. By default, each pod
                    downloads into an emptyDir.
                  type: object
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    persistentVolumeClaim:
                      type: object
                      required: [claimName]
                      properties:
                        claimName: {type: string, minLength: 1}
                        readOnly: {type: boolean}
                    azureDisk: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    azureFile: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    configMap: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    csi: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    emptyDir: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    ephemeral: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    fc: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    hostPath: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    image: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    iscsi: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    nfs: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    projected: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    secret: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  x-kubernetes-preserve-unknown-fields: true
                hubTokenSecret:
                  description: A Secret that holds the Hugging Face token, for gated models.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
                    key: {type: string, maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$', default: token}
                apiKeySecret:
                  description: >-
                    A Secret that holds the bearer token that clients must send. Pods read it when
                    they start.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
                    key: {type: string, maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$', default: api-key}
                extraArgs:
                  description: >-
                    More flags for `lockstep worker`, such as --max-model-len=8192. $(NAME) stands
                    for a variable of `env`.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 8192
                    x-kubernetes-validations:
                      - rule: >-
                          !self.matches('^--?(model|model.path|revision|served.model.name|device|tp|tp.size|tensor.parallel|tensor.parallel.size|hf.token|host|port|api.key|api.key.file|drain.timeout|(?i:shutdown.timeout))(=|$)')
                        message: the operator sets this flag; use the spec's own field
                      - rule: "!self.matches('^--?(ssl.certfile|tls.cert.file)(=|$)')"
                        message: a ModelServer's pods are probed and called in plain HTTP; end TLS at an Ingress
                env:
                  description: More variables for the workers. They win over the operator's own.
                  type: array
                  maxItems: 128
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        type: string
                        minLength: 1
                        maxLength: 253
                        x-kubernetes-validations:
                          - rule: "!(self in ['LOCKSTEP_API_KEY', 'LOCKSTEP_REVISION'])"
                            message: the operator sets this variable; use apiKeySecret or revision
                      value: {type: string}
                      valueFrom: {type: object, x-kubernetes-preserve-unknown-fields: true}
                resources:
                  description: Each worker's requests and limits. The operator adds the GPUs.
                  type: object
                  properties:
                    requests:
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                      x-kubernetes-validations:
                        - rule: "!('nvidia.com/gpu' in self)"
                          message: GPUs follow from tensorParallelSize, with device cuda
                    limits:
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                      x-kubernetes-validations:
                        - rule: "!('nvidia.com/gpu' in self)"
                          message: GPUs follow from tensorParallelSize, with device cuda
                nodeSelector:
                  description: Labels that the workers' nodes must have.
                  type: object
                  additionalProperties: {type: string}
                tolerations:
                  description: The workers' tolerations. With device cuda, nvidia.com/gpu is added.
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string, enum: [Exists, Equal]}
                      value: {type: string}
                      effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
                      tolerationSeconds: {type: integer, format: int64}
                affinity:
                  description: The workers' affinity, as in a pod.
                  type: object
                  properties:
                    nodeAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    podAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    podAntiAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                topologySpreadConstraints:
                  description: How the workers are spread, as in a pod.
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                priorityClassName:
                  description: The workers' PriorityClass.
                  type: string
                podLabels:
                  description: More labels for the workers' pods. The operator's own win.
                  type: object
                  additionalProperties: {type: string, maxLength: 63}
                podAnnotations:
                  description: Annotations for the workers' pods. A change replaces the pods.
                  type: object
                  additionalProperties: {type: string}
                runtimeClassName:
                  description: The workers' RuntimeClass, such as nvidia.
                  type: string
                podSecurityContext:
                  description: >-
                    Who the workers run as, for storage that belongs to another user. All are 65532
                    by default.
                  type: object
                  properties:
                    runAsUser: {type: integer, format: int64, minimum: 1}
                    runAsGroup: {type: integer, format: int64, minimum: 0}
                    fsGroup: {type: integer, format: int64, minimum: 0}
                    supplementalGroups: {type: array, items: {type: integer, format: int64}}
                drainTimeoutSeconds:
                  description: >-
                    How long a worker or router that is told to stop may go on with its requests.
                    A worker's remaining ones then move to another worker of the same model.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 86400
                  default: 300
                rollout:
                  description: How workers are replaced when the spec changes.
                  type: object
                  default: {}
                  x-kubernetes-validations:
                    - rule: >-
                        !has(self.maxUnavailable) || !(string(self.maxSurge) in ['0', '0%']) ||
                        !(string(self.maxUnavailable) in ['0', '0%'])
                      message: maxSurge and maxUnavailable cannot both be 0
                  properties:
                    maxSurge:
                      description: >-
                        Extra pods during an update, as a number or a percentage. Use 0 where there
                        are no spare GPUs.
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      minimum: 0
                      maxLength: 4
                      pattern: '^(100|[1-9]?[0-9])%$'
                      default: 25%
                    maxUnavailable:
                      description: >-
                        Pods that may be missing during an update: 0 by default, or 1 if maxSurge
                        is 0.
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      minimum: 0
                      maxLength: 4
                      pattern: '^(100|[1-9]?[0-9])%$'
                    progressDeadlineSeconds:
                      description: >-
                        How long a worker may take to pull its image, download and load before the
                        update is reported as stuck. No pod is killed for it.
                      type: integer
                      format: int32
                      minimum: 1
                      default: 3600
                router:
                  description: The routers in front of the workers.
                  type: object
                  default: {}
                  properties:
                    replicas:
                      description: Router pods.
                      type: integer
                      format: int32
                      minimum: 1
                      default: 2
                    policy:
                      description: How a router chooses a worker.
                      type: string
                      enum: [cache-aware, least-load, round-robin]
                      default: cache-aware
                    queueTimeoutSeconds:
                      description: >-
                        How long a request may wait for a worker. To scale from zero, it must cover
                        a worker's start.
                      type: integer
                      format: int32
                      minimum: 1
                      maximum: 86400
                      default: 600
                    extraArgs:
                      description: More flags for `lockstep router`.
                      type: array
                      maxItems: 64
                      items:
                        type: string
                        maxLength: 4096
                        x-kubernetes-validations:
                          - rule: >-
                              !self.matches('^--?(service|policy|queue.timeout|host|port|api.key|api.key.file|drain.timeout|(?i:shutdown.timeout))(=|$)')
                            message: the operator sets this flag; use the spec's own field
                          - rule: "!self.matches('^--?(ssl.certfile|tls.cert.file)(=|$)')"
                            message: a ModelServer's pods are probed and called in plain HTTP; end TLS at an Ingress
                    resources:
                      description: Each router's requests and limits.
                      type: object
                      default:
                        requests: {cpu: 100m, memory: 64Mi}
                      properties:
                        requests:
                          type: object
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                        limits:
                          type: object
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                    nodeSelector:
                      description: Labels that the routers' nodes must have.
                      type: object
                      additionalProperties: {type: string}
                    tolerations:
                      description: The routers' tolerations.
                      type: array
                      items:
                        type: object
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [Exists, Equal]}
                          value: {type: string}
                          effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
                          tolerationSeconds: {type: integer, format: int64}
                    affinity:
                      description: The routers' affinity, as in a pod.
                      type: object
                      properties:
                        nodeAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        podAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        podAntiAffinity: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    topologySpreadConstraints:
                      description: How the routers are spread, as in a pod.
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    priorityClassName:
                      description: The routers' PriorityClass.
                      type: string
                    podLabels:
                      description: More labels for the routers' pods. The operator's own win.
                      type: object
                      additionalProperties: {type: string, maxLength: 63}
                    podAnnotations:
                      description: Annotations for the routers' pods. A change replaces the pods.
                      type: object
                      additionalProperties: {type: string}
            status:
              description: What the operator last saw.
              type: object
              default: {observedGeneration: 0}
              properties:
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                operator:
                  description: The instance name of the operator that owns this ModelServer.
                  type: string
                url:
                  description: Where clients in the cluster reach the API.
                  type: string
                replicas:
                  description: Worker pods that exist.
                  type: integer
                  format: int32
                readyReplicas:
                  description: Worker pods that can serve.
                  type: integer
                  format: int32
                updatedReplicas:
                  description: Worker pods of the present spec.
                  type: integer
                  format: int32
                selector:
                  description: The label selector of the worker pods, for autoscalers.
                  type: string
                commit:
                  description: The hub commit that every worker of the present spec gets.
                  type: string
                lastIncident:
                  description: The latest fault that a worker's watchdog found.
                  type: object
                  properties:
                    time: {type: string, format: date-time}
                    reason: {type: string}
                    node: {type: string}
                    pod: {type: string}
                    rank: {type: integer, format: int32}
                    device: {type: string}
                    message: {type: string}
                lastReplacementTime:
                  description: When the operator last deleted a worker pod to get a new one.
                  type: string
                  format: date-time
                conditions:
                  description: >-
                    Ready: every pod is of the present spec and ready. Available: a request would be
                    served now. Progressing: pods are being started or replaced. Degraded: something
                    is wrong, and the message says what.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
