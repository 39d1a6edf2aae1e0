stack: resumed
resources:
  late: { kind: hetzner.server, spec: { <<: { name: late, server_type: cx23, image: ubuntu-24.04, location: fsn1 },  },  }
