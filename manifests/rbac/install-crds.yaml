# Made by "npm run generate". Change the source, not this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pxelet:pxelet:crds
rules:
  - apiGroups:
      - apiextensions.k8s.io
    resources:
      - customresourcedefinitions
    resourceNames:
      - pxes.pxelet.dev
      - pxemachines.pxelet.dev
    verbs:
      - create
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pxelet:pxelet:crds
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pxelet:pxelet:crds
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:pxelet:pxelet
  - kind: ServiceAccount
    name: pxelet-pxelet
    namespace: kube-system
