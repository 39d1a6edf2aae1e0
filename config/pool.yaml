# Workers that fill the office's Proxmox first, and burst to Hetzner. `drover demo` applies this file.
stack: batch
resources:
  workers:
    kind: drover.pool
    spec:
      min: 1
      max: 10
      # With a Nomad provider, this makes the size follow the work, and drains a node before it goes:
      # nomad: { node_class: worker }
      sources:
        - kind: proxmox.vm
          max: 2
          spec: { node: pve1, template: 9000, cores: 2, memory: 4096 }
        - kind: hetzner.server
          spec: { server_type: cx23, image: ubuntu-24.04, location: fsn1 }
