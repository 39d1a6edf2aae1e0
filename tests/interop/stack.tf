terraform {
  required_providers {
    hcloud = { source = "hetznercloud/hcloud", version = "1.68.0" }
  }
}

provider "hcloud" {
  poll_interval = "20ms"
}

resource "hcloud_ssh_key" "deploy" {
  name       = "deploy"
  public_key = file("deploy.pub")
}

resource "hcloud_network" "backend" {
  name     = "backend"
  ip_range = "10.0.0.0/16"
}

resource "hcloud_network_subnet" "backend" {
  network_id   = hcloud_network.backend.id
  type         = "cloud"
  network_zone = "eu-central"
  ip_range     = "10.0.1.0/24"
}

resource "hcloud_firewall" "guard" {
  name = "guard"
  rule {
    direction  = "in"
    protocol   = "tcp"
    port       = "443"
    source_ips = ["0.0.0.0/0", "::/0"]
  }
}

resource "hcloud_server" "web" {
  count        = 2
  name         = "web-${count.index}"
  server_type  = "cx23"
  image        = "ubuntu-24.04"
  location     = "fsn1"
  ssh_keys     = [hcloud_ssh_key.deploy.id]
  user_data    = "#cloud-config\n"
  firewall_ids = [hcloud_firewall.guard.id]
  labels       = { role = "web" }
  network {
    network_id = hcloud_network.backend.id
    alias_ips  = []
  }
  depends_on = [hcloud_network_subnet.backend]
}

resource "hcloud_volume" "data" {
  name      = "data"
  size      = 50
  format    = "ext4"
  server_id = hcloud_server.web[0].id
}
