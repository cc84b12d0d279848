# Made by "npm run generate". Change the source, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: pxelet
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pxelet-pxelet
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pxelet:pxelet:agent
  namespace: pxelet
rules:
  - apiGroups:
      - pxelet.dev
    resources:
      - pxes
    verbs:
      - create
      - update
      - delete
  - apiGroups:
      - pxelet.dev
    resources:
      - pxes/status
    verbs:
      - patch
  - apiGroups:
      - pxelet.dev
    resources:
      - pxemachines
    verbs:
      - get
      - list
      - watch
      - create
      - patch
      - delete
  - apiGroups:
      - ""
    resources:
      - configmaps
      - secrets
      - services
    verbs:
      - get
      - list
      - watch
      - create
      - patch
      - delete
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - create
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    resourceNames:
      - pxelet
    verbs:
      - get
      - list
      - watch
      - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pxelet:pxelet:agent
  namespace: pxelet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pxelet:pxelet:agent
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:pxelet:pxelet
  - kind: ServiceAccount
    name: pxelet-pxelet
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pxelet:pxelet:agent
rules:
  - apiGroups:
      - pxelet.dev
    resources:
      - pxes
    verbs:
      - get
      - list
      - watch
      - patch
  - apiGroups:
      - ""
    resources:
      - namespaces
    resourceNames:
      - pxelet
    verbs:
      - get
  - apiGroups:
      - apiextensions.k8s.io
    resources:
      - customresourcedefinitions
    resourceNames:
      - pxes.pxelet.dev
      - pxemachines.pxelet.dev
    verbs:
      - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pxelet:pxelet:agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pxelet:pxelet:agent
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:pxelet:pxelet
  - kind: ServiceAccount
    name: pxelet-pxelet
    namespace: kube-system
