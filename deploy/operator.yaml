# Made from helm/lockstep by scripts/manifests.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lockstep-operator
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lockstep-operator
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [lockstep.dev]
    resources: [modelservers]
    verbs: [list, watch]
  - apiGroups: [lockstep.dev]
    resources: [modelservers/status]
    verbs: [patch]
  # For the hook in modelserver.yaml.
  - apiGroups: [lockstep.dev]
    resources: [modelservers/scale]
    resourceNames: ["lockstep"]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    verbs: [get, list, watch, create, patch]
  # It creates only the idle pod that keeps workers off a node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # A ModelServer's API key, to read its workers' /status.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Only to grant it to the routers.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lockstep-operator
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lockstep-operator
subjects:
  - kind: ServiceAccount
    name: lockstep-operator
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep-operator
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
    lockstep.dev/operator: "lockstep"
spec:
  selector:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/component: operator
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-operator
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstep
      app.kubernetes.io/instance: "lockstep"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: lockstep
        app.kubernetes.io/name: lockstep
    spec:
      serviceAccountName: lockstep-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "localhost/lockstep:dev"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          args:
            - operator
            - --instance=lockstep
            - --host=0.0.0.0
            - --port=8000
            - "--image=localhost/lockstep:dev"
            - --image-pull-policy=IfNotPresent
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
---
# The operator fills it in. It is here so that it goes when the release does, which frees the
# operator's unlabelled ModelServers for another.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: lockstep-operator-lockstep
  labels:
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/instance: "lockstep"
    app.kubernetes.io/version: "0.1.0"
