drift: revert
stack: shop
resources:
  key: { kind: hetzner.ssh_key, spec: { <<: { name: key, public_key: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh a@test" },  },  }
  web: { kind: hetzner.server, spec: { <<: { name: "web-${index}", server_type: cx23, image: ubuntu-24.04, location: fsn1 }, ssh_keys: "${key.id}", user_data: first-5ecret }, count: 2 }
  _data: { kind: hetzner.volume, spec: { <<: { name: _data, size: 10, location: fsn1 }, name: data }, protect: true }
  db: { kind: proxmox.lxc, spec: { <<: { node: pve1, hostname: db, ostemplate: "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst", rootfs: { storage: local-lvm, size: 8G }, net0: { name: eth0, bridge: vmbr0, ip: dhcp } },  }, protect: true }
  worker: { kind: proxmox.vm, spec: { <<: { node: pve1, name: worker, template: 9000 },  },  }
  big: { kind: metal.device, spec: { <<: { hostname: big, plan: c3.small.x86, operating_system: ubuntu_24_04, metro: da },  },  }
