stack: batch
resources:
  workers: { kind: drover.pool, spec: { <<: { max: 5, nomad: { node_class: worker }, sources: [{ kind: hetzner.server, spec: { server_type: cx23, image: ubuntu-24.04, location: fsn1 } }] }, nomad: ~ } }
