# Made by "npm run generate". Change the source, not this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pxelet:pxelet:drain
rules:
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - get
      - list
      - watch
      - patch
  - apiGroups:
      - ""
    resources:
      - pods
    verbs:
      - list
  - apiGroups:
      - ""
    resources:
      - pods/eviction
    verbs:
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pxelet:pxelet:drain
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pxelet:pxelet:drain
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:pxelet:pxelet
  - kind: ServiceAccount
    name: pxelet-pxelet
    namespace: kube-system
