# What the cloud controllers may do. A rule with a comment can go if that part is not in use.
apiVersion: v1
kind: ServiceAccount
metadata: { name: drover, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: drover }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list, watch, patch, delete] }
  - { apiGroups: [""], resources: [services], verbs: [list, watch, patch] }
  - { apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  # The control plane's endpoint.
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list, watch] }
  # MetalLB's ConfigMap. Change the name if yours has another.
  - { apiGroups: [""], resources: [configmaps], resourceNames: [config], verbs: [get, patch] }
  # MetalLB's custom resources.
  - apiGroups: [metallb.io]
    resources: [ipaddresspools, bgppeers, bgpadvertisements]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: drover }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover }
subjects: [{ kind: ServiceAccount, name: drover, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: drover, namespace: kube-system }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager], verbs: [get, update] }
  # The control plane's endpoint.
  - apiGroups: ["", discovery.k8s.io]
    resources: [services, endpointslices]
    resourceNames: [cloud-provider-equinix-metal-kubernetes-external]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: drover, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover }
subjects: [{ kind: ServiceAccount, name: drover, namespace: kube-system }]
