# A leader and a standby, on different nodes. Install `drover` on them, and store the settings:
#
#   nomad var put nomad/jobs/drover config=@drover.toml store_url=postgres://... \
#       sealing_key=$(openssl rand -hex 32) api_token=$(openssl rand -hex 32)
#   nomad job run -var node_class=system config/drover.nomad.hcl

variable "node_class" {
  description = "Nodes that belong to no pool of Drover's"
  type        = string
}

variable "program" {
  default = "/usr/local/bin/drover"
}

variable "driver" {
  default = "exec"
}

job "drover" {
  priority = 90

  constraint {
    attribute = "${node.class}"
    value     = var.node_class
  }

  group "drover" {
    count = 2

    constraint {
      distinct_hosts = true
    }

    update {
      max_parallel     = 1
      min_healthy_time = "5s"
    }

    network {
      port "api" {}
    }

    service {
      name     = "drover"
      port     = "api"
      provider = "nomad"

      # A standby passes this too. A load balancer finds the leader by /readyz.
      check {
        type     = "http"
        path     = "/healthz"
        interval = "5s"
        timeout  = "3s"

        check_restart {
          limit = 6
        }
      }
    }

    task "drover" {
      driver = var.driver
      # Longer than the 20 seconds that applies get to finish.
      kill_timeout = "30s"
      kill_signal  = "SIGTERM"

      config {
        command = var.program
        args    = ["run"]
      }

      env {
        DROVER_CONFIG     = "${NOMAD_SECRETS_DIR}/drover.toml"
        DROVER_STATE_DIR  = "${NOMAD_TASK_DIR}/state"
        DROVER_API_LISTEN = "${NOMAD_ADDR_api}"
        # For a private network. Elsewhere, drop this, set `cert_file` and `key_file`, and check by https.
        DROVER_API_INSECURE = "true"
      }

      template {
        destination   = "secrets/drover.toml"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        data          = "{{ with nomadVar \"nomad/jobs/drover\" }}{{ .config }}{{ end }}"
      }

      template {
        destination = "secrets/store.env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/drover" -}}
          DROVER_STORE_URL={{ .store_url.Value | toJSON }}
          DROVER_STORE_SEALING_KEY={{ .sealing_key.Value | toJSON }}
          DROVER_API_TOKEN={{ .api_token.Value | toJSON }}
          {{- end }}
        EOT
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
