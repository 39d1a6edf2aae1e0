stack: saved
resources:
  planned: { kind: hetzner.server, spec: { <<: { name: planned, server_type: cx23, image: ubuntu-24.04, location: fsn1 },  },  }
