# A shop: web servers behind a load balancer at Hetzner, with the database and a worker on Proxmox.
# `drover demo` applies this file to its simulators. For real use, put in your own key and template.
stack: hybrid
vars:
  webs: 2
  web_type: cx23
  db_disk: 8G
  key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGFuIGV4YW1wbGUsIGFuZCBub2JvZHkgaGFzIHRoaXMu demo
resources:
  key:
    kind: hetzner.ssh_key
    spec: { name: hybrid, public_key: "${var.key}" }
  net:
    kind: hetzner.network
    spec:
      name: backend
      ip_range: 10.1.0.0/16
      subnets: [{ ip_range: 10.1.1.0/24, network_zone: eu-central }]
  guard:
    kind: hetzner.firewall
    spec:
      name: web
      rules:
        - { direction: in, protocol: tcp, port: 22, source_ips: [203.0.113.0/24], description: office }
        - { direction: in, protocol: icmp, source_ips: [0.0.0.0/0, "::/0"] }
  spread:
    kind: hetzner.placement_group
    spec: { name: web }
  cache:
    kind: hetzner.volume
    count: ${var.webs}
    spec: { name: "cache-${index}", size: 20, location: fsn1, format: ext4 }
  web:
    kind: hetzner.server
    count: ${var.webs}
    spec:
      name: front-${index}
      server_type: ${var.web_type}
      image: ubuntu-24.04
      location: fsn1
      ssh_keys: ${key.id}
      networks: ${net.id}
      firewalls: ${guard.id}
      volumes: ${cache[index].id}
      placement_group: ${spread.id}
      labels: { role: web, db: "${db.ipv4}" }
  admin:
    kind: hetzner.floating_ip
    spec: { name: admin, server: "${web[0].id}" }
  front:
    kind: hetzner.load_balancer
    spec:
      name: shop
      load_balancer_type: lb11
      location: fsn1
      network: ${net.id}
      services: [{ protocol: http, destination_port: 8080, health_check: { http: { path: /healthz } } }]
      targets: [{ label_selector: role=web, use_private_ip: true }]
  db:
    kind: proxmox.lxc
    spec:
      node: pve1
      hostname: postgres
      ostemplate: local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst
      memory: 2048
      rootfs: { storage: local-lvm, size: "${var.db_disk}" }
      net0: { name: eth0, bridge: vmbr0, ip: dhcp }
      features: { nesting: true }
  worker:
    kind: proxmox.vm
    spec:
      node: pve2
      template: 9000
      name: worker
      cores: 4
      memory: 8192
      scsi0: { size: 40G }
      ciuser: ops
      sshkeys: ${var.key}
      ipconfig0: ip=dhcp
