# Web servers at Hetzner and their database on Proxmox. Put your own key in deploy.pub.
stack: shop
vars: { webs: 3 }
resources:
  key:
    kind: hetzner.ssh_key
    spec: { name: deploy, public_key: "${file:deploy.pub}" }
  web:
    kind: hetzner.server
    count: ${var.webs}
    spec:
      name: web-${index}
      server_type: cx23
      image: ubuntu-24.04
      location: fsn1
      ssh_keys: ["${key.id}"]
      labels: { role: web }
  db:
    kind: proxmox.lxc
    protect: true
    spec:
      node: pve1
      hostname: db
      ostemplate: local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst
      cores: 2
      memory: 2048
      rootfs: { storage: local-lvm, size: 8G }
      mp0: { storage: local-lvm, size: 32G, mp: /var/lib/postgresql, backup: true }
      net0: { name: eth0, bridge: vmbr0, ip: dhcp }
      features: { nesting: true }
      ssh-public-keys: ${file:deploy.pub}
