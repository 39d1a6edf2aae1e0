stack: demo
vars: { webs: 2, web_type: cx23, db_disk: 8G }
resources:
  key:
    kind: hetzner.ssh_key
    spec:
      name: deploy
      public_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGRyb3ZlciBkZW1vIGtleSwgbm90IGEgcmVhbCBvbmUu demo
  db:
    kind: proxmox.lxc
    spec:
      node: pve1
      hostname: db
      ostemplate: local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst
      memory: 2048
      rootfs: { storage: local-lvm, size: "${var.db_disk}" }
      net0: { name: eth0, bridge: vmbr0, ip: dhcp }
      features: { nesting: true }
  web:
    kind: hetzner.server
    count: ${var.webs}
    spec:
      name: web-${index}
      server_type: ${var.web_type}
      image: ubuntu-24.04
      location: fsn1
      ssh_keys: ["${key.id}"]
      labels: { role: web, db: "${db.ipv4}" }
