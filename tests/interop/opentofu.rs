//! OpenTofu with Hetzner's own provider, which it takes from a folder and never from a registry.

use std::{
    env::consts,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub struct OpenTofu {
    program: PathBuf,
    folder: PathBuf,
    variables: [(&'static str, String); 2],
}

impl OpenTofu {
    /// To run in `folder`, against the API at `endpoint`. The provider takes only a `token` of 64 characters.
    pub fn new(tools: &Path, folder: &Path, endpoint: &str, token: &str) -> Self {
        let system = consts::OS.replace("macos", "darwin");
        let processor = consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let mirror = folder.join("mirror");
        let release =
            mirror.join(format!("registry.opentofu.org/hetznercloud/hcloud/1.68.0/{system}_{processor}"));
        fs::create_dir_all(&release).unwrap();
        let provider = tools.join("go/terraform-provider-hcloud");
        std::os::unix::fs::symlink(provider, release.join("terraform-provider-hcloud_v1.68.0")).unwrap();
        let settings =
            format!("provider_installation {{\n  filesystem_mirror {{\n    path = {mirror:?}\n  }}\n}}\n");
        fs::write(folder.join("tofurc"), settings).unwrap();
        let variables = [("HCLOUD_ENDPOINT", endpoint.to_owned()), ("HCLOUD_TOKEN", token.to_owned())];
        Self { program: tools.join("tofu/bin/tofu"), folder: folder.to_owned(), variables }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir(&self.folder).args(line.split(' ')).envs(self.variables.clone());
        command
            .env("TF_CLI_CONFIG_FILE", self.folder.join("tofurc"))
            .env("HOME", &self.folder)
            .env("CHECKPOINT_DISABLE", "1");
        command
    }
}
