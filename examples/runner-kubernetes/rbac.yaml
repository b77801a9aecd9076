# For whoever runs Terraform: kubectl apply --namespace NAMESPACE --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster}
subjects:
  - {kind: ServiceAccount, name: muster}
