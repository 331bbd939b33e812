# Set the image and --nodes below, and then: kubectl apply -f manifest.yaml
apiVersion: v1
kind: Namespace
metadata: {name: fairshard}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fairshard, namespace: fairshard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairshard}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  # --shadow needs none of these three.
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fairshard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fairshard}
subjects: [{kind: ServiceAccount, name: fairshard, namespace: fairshard}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fairshard, namespace: fairshard}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [fairshard], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fairshard], verbs: [get, update]}
  # RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fairshard, namespace: fairshard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fairshard}
subjects: [{kind: ServiceAccount, name: fairshard, namespace: fairshard}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fairshard, namespace: fairshard}
spec:
  replicas: 2
  selector: {matchLabels: {app: fairshard}}
  template:
    metadata: {labels: {app: fairshard}}
    spec:
      serviceAccountName: fairshard
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: fairshard}}
      containers:
        - name: scheduler
          image: registry.example/fairshard-kubernetes:0.1.0
          args: [--nodes=pool=gpu, --listen=0.0.0.0:8080]
          ports: [{name: http, containerPort: 8080}]
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
