# The CPU image, for the operator, the routers and CPU workers. The default is the name that
# scripts/image gives it.
image:
  repository: localhost/lockstep
  tag: dev
  pullPolicy: IfNotPresent

# The image for workers with device cuda. Its tag defaults to image.tag.
cudaImage:
  repository: ""
  tag: ""

# For every pod, as in [{name: registry-login}].
imagePullSecrets: []

# The spec of a ModelServer named after the release; `kubectl explain modelserver.spec` lists its
# fields. Left empty, the release is an operator alone. An upgrade keeps the live number of
# workers, unless it changes `replicas`. Under an autoscaler, leave `replicas` out.
modelServer: {}
#  model: Qwen/Qwen2.5-0.5B-Instruct
#  replicas: 2
#  tensorParallelSize: 2
#  storage: {persistentVolumeClaim: {claimName: models}}

operator:
  # One leads and the others stand by. Requests are served while none runs.
  replicas: 1
  # More flags for `lockstep operator`. One that the chart sets too replaces the chart's.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  # The placement also holds for the chart's hooks.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Routers alone, in front of vLLM, SGLang or other OpenAI-compatible servers that you already run.
# There is then no operator and no ModelServer; install with --skip-crds to leave the CRD out too.
routerOnly:
  enabled: false
  # Services, as [NAMESPACE/]NAME[:PORT], where PORT is a port's name or its number on the pods.
  services: []
  # URLs of servers that have no Service, such as https://gpu-1.example.com:8000.
  workers: []
  # As {name, key}; the key defaults to api-key. The first is sent to the workers, and the second
  # is asked of clients.
  workerApiKeySecret: {}
  apiKeySecret: {}
  # A Secret with tls.crt and tls.key, with which the routers serve HTTPS. It may be renewed.
  tlsSecret: ""
  # cache-aware, least-load or round-robin.
  policy: cache-aware
  # A worker that shows no progress for the first gets no new requests. After the second, its open
  # streams end with an error.
  stallTimeoutSeconds: 10
  abortTimeoutSeconds: 60
  # Only report such workers.
  observeOnly: false
  # Continue a lost stream on another worker. This adds to the bodies of requests.
  continueStreams: true
  # How long a stopping router may go on with its requests.
  drainTimeoutSeconds: 300
  # Set it to null under an autoscaler.
  replicas: 2
  # More flags for `lockstep router`, such as --access-log or --allowed-origins. One that the chart
  # sets too replaces the chart's, but --worker and --service add to its own.
  extraArgs: []
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# Scrapes the operator, and the routers and workers of its ModelServers. Needs Prometheus Operator.
serviceMonitor:
  enabled: false
  # What your Prometheus selects ServiceMonitors by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 15s
  # With routerOnly.tlsSecret: an endpoint's tlsConfig. Left empty, the certificate is not verified.
  tlsConfig: {}

# The alerts of docs/runbook.md. Needs Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # Names of alerts to leave out.
  disabledAlerts: []
  # Where you publish docs/runbook.md. Each alert then links to its entry.
  runbookUrl: ""

# Limits who can reach the release's pods. Outgoing traffic is not limited.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the routers. Add your ingress controller.
  clients:
    - podSelector: {}
  # Peers that may reach every pod, to read /metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

ingress:
  enabled: false
  className: ""
  # Turn the controller's response buffering off here, and raise its read timeout.
  annotations: {}
  # Empty matches every host.
  host: ""
  # Prefixes. /metrics and /status stay inside the cluster.
  paths: [/v1, /tokenize, /detokenize, /rerank, /v2/rerank, /score, /pooling, /classify]
  # As in an Ingress: [{hosts: [llm.example.com], secretName: llm-tls}].
  tls: []

# Scales the workers on the requests that the routers hold. Needs KEDA, and a Prometheus that
# scrapes the routers.
keda:
  enabled: false
  # Such as http://prometheus-operated.monitoring:9090.
  prometheusAddress: ""
  # At 0, modelServer.router.queueTimeoutSeconds must cover a worker's start.
  minReplicas: 1
  maxReplicas: 4
  # The target: queued and in-flight requests for each worker.
  requestsPerWorker: 32
  pollingIntervalSeconds: 10
  # How long with no request before the last worker goes.
  cooldownSeconds: 600
  # A HorizontalPodAutoscaler's spec.behavior.
  behavior: {}
  # For a Prometheus that asks for credentials: the scaler's authModes, and a
  # TriggerAuthentication, as in {name: prometheus}.
  authModes: ""
  authenticationRef: {}
