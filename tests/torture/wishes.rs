//! What the user wants, and the manifests that say so.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::estate::{Asset, Sort};
use crate::support::*;

const ADDRESSES: [(&str, Sort); 10] = [
    ("server0", Sort::Server),
    ("server1", Sort::Server),
    ("server2", Sort::Server),
    ("disk0", Sort::Volume),
    ("box0", Sort::Container),
    ("box1", Sort::Container),
    ("box2", Sort::Container),
    ("guest0", Sort::Vm),
    ("device0", Sort::Device),
    ("device1", Sort::Device),
];
/// Of the secrets that must show nowhere.
pub const USER_DATA: &str = "join-token-5ecret";
pub const POOL_MAX: u32 = 4;

/// See [`Asset`] for the fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wish {
    pub sort: Sort,
    pub reborn: bool,
    pub tuned: bool,
    pub protect: bool,
}

impl Wish {
    pub fn met_by(asset: &Asset) -> Self {
        let protect = asset.mark.as_ref().is_some_and(|mark| mark.protect);
        Self { sort: asset.sort, reborn: asset.reborn, tuned: asset.tuned, protect }
    }
}

/// The stack `shop`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wishes(pub BTreeMap<String, Wish>);

impl Wishes {
    /// Makes so many random edits, to all but Metal's addresses unless `metal`.
    pub fn edit(&mut self, rng: &mut Rng, edits: usize, metal: bool) {
        for _ in 0..edits {
            let (address, sort) = ADDRESSES[rng.usize(..if metal { 10 } else { 8 })];
            match (self.0.get_mut(address), rng.u8(..10)) {
                (None, _) => {
                    _ = self.0.insert(
                        address.to_owned(),
                        Wish { sort, reborn: false, tuned: false, protect: false },
                    )
                }
                (Some(wish), 1..) if wish.protect => wish.protect = false,
                (Some(_), ..3) => _ = self.0.remove(address),
                (Some(wish), 3..6) => wish.reborn ^= true,
                (Some(wish), ..9) => wish.tuned ^= true,
                (Some(wish), _) => wish.protect = true,
            }
        }
    }

    pub fn manifest(&self) -> String {
        self.manifest_adopting(&BTreeMap::new())
    }

    /// The manifest with `adopt: ID` on these addresses, as an export leaves it.
    pub fn manifest_adopting(&self, adopted: &BTreeMap<String, String>) -> String {
        let entries = self.0.iter().map(|(name, wish)| {
            let pick = |of: [&'static str; 2], second: bool| of[usize::from(second)];
            let adopt = adopted.get(name).map(|id| format!(", adopt: {id}")).unwrap_or_default();
            let meta = format!("protect: {}{adopt}", wish.protect);
            let cores = format!("cores: {}, reboot: true", pick(["1", "3"], wish.tuned));
            match wish.sort {
                Sort::Server => {
                    // One is replaced for a field that cannot be read back, and the others for one that can.
                    let image = pick(["ubuntu-24.04", "debian-13"], wish.reborn && name != "server2");
                    let edit = pick(["", "-2"], wish.reborn && name == "server2");
                    let size = pick(["cpx22", "cx33"], wish.tuned);
                    let more = format!(
                        "upgrade_disk: false, ssh_keys: \"${{key.id}}\", user_data: {USER_DATA}{edit}"
                    );
                    server(name, &format!("image: {image}, server_type: {size}, {more}"), &meta)
                }
                Sort::Volume => {
                    let spec = format!(
                        "location: {}, labels: {{ tuned: {} }}",
                        pick(["fsn1", "nbg1"], wish.reborn),
                        wish.tuned
                    );
                    hetzner("volume", name, &spec, &meta)
                }
                Sort::Container => {
                    container(name, &format!("unprivileged: {}, {cores}", !wish.reborn), &meta)
                }
                Sort::Vm => {
                    vm(name, &format!("template: {}, {cores}", pick(["9000", "9002"], wish.reborn)), &meta)
                }
                Sort::Device => {
                    let (system, text) = (
                        pick(["ubuntu_24_04", "debian_12"], wish.reborn),
                        pick(["plain", "tuned"], wish.tuned),
                    );
                    metal("device", name, &format!("operating_system: {system}, description: {text}"), &meta)
                }
            }
        });
        stack(&entries.chain([key("key", "", "")]).collect::<Vec<_>>())
    }
}

/// The stack `batch`: a pool over all three providers, whose servers are replaced when `reborn` changes.
pub fn batch(reborn: bool) -> String {
    let office = OFFICE.replace("max: 2", "max: 1");
    let metal = "{ kind: metal.device, max: 1, spec: { plan: c3.small.x86, operating_system: ubuntu_24_04, metro: da } }";
    let cloud = if reborn { CLOUD.replace("ubuntu-24.04", "debian-13") } else { CLOUD.to_owned() };
    let spec = format!("{{ max: {POOL_MAX}, sources: [{office}, {metal}, {cloud}] }}");
    format!("stack: batch\nresources:\n  workers: {{ kind: drover.pool, spec: {spec} }}\n")
}

/// Someone else's stack that is also called `batch`, with other machines at each provider.
pub fn other_batch() -> String {
    batch(true)
        .replace("debian-13", "debian-12")
        .replace("ubuntu_24_04", "debian_12")
        .replace("cores: 2", "cores: 5")
}
