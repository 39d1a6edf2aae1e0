# Two replicas on the control plane. Set `image` to one built from config/Containerfile, and make the Secret:
#
#   kubectl -n kube-system create secret generic drover --from-file=drover.toml
#
# In place of Equinix's controller, mount its Secret `metal-cloud-config`, and replace the last two
# arguments with `--cloud-config=/etc/drover/cloud-sa.json`.
apiVersion: apps/v1
kind: Deployment
metadata: { name: drover, namespace: kube-system }
spec:
  replicas: 2
  strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } }
  selector: { matchLabels: { app.kubernetes.io/name: drover } }
  template:
    metadata: { labels: { app.kubernetes.io/name: drover } }
    spec:
      serviceAccountName: drover
      priorityClassName: system-cluster-critical
      # It has to run before the pod network and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
        - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: CriticalAddonsOnly, operator: Exists }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: { matchLabels: { app.kubernetes.io/name: drover } }
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: drover
          image: registry.example/drover:0.1.0
          command: [drover]
          args: [run, --kubernetes, --config=/etc/drover/drover.toml]
          env:
            # The controllers find all that they made by its mark, so this need not outlive the pod. For stacks and pools, set `[store] url`.
            - { name: DROVER_STATE_DIR, value: /var/lib/drover/state }
          resources: { requests: { cpu: 20m, memory: 64Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: config, mountPath: /etc/drover, readOnly: true }
            - { name: state, mountPath: /var/lib/drover }
      volumes:
        - { name: config, secret: { secretName: drover } }
        - { name: state, emptyDir: {} }
