//! Guests as a pool's machines.

use async_trait::async_trait;
use drover_core::{ErrorClass, Machines, Path, Problem, ProviderError, Resource, Spec, value::is_unknown};

use super::{GuestKind, write::node};
use crate::{
    api::{number, segment},
    sort::Sort,
};

/// Stands for all of a host's cores, which a container has unless it says otherwise.
const ALL_CORES: u32 = 64;

#[async_trait]
impl Machines for GuestKind {
    fn name_field(&self) -> &'static str {
        self.sort.name_field()
    }

    fn summary_fields(&self) -> &'static [&'static str] {
        &["node", "template"]
    }

    fn protection_field(&self) -> &'static str {
        "protection"
    }

    fn check_template(&self, spec: &Spec) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (field, value) in spec.iter().filter(|(field, value)| *field != "labels" && value.is_object()) {
            for key in ["ip", "ip6", "hwaddr", "macaddr"] {
                let is_address = value[key].as_str().is_some_and(|text| text.contains([':', '/']));
                if is_address && !is_unknown(&value[key]) {
                    let cause = format!("only one machine can have this `{key}`");
                    let path = Path::from(field.as_str()).join(key);
                    problems.push(Problem::new(path, cause, "use `dhcp`, or remove it"));
                }
            }
        }
        problems
    }

    fn is_image(&self, guest: &Resource) -> bool {
        guest.status == "template"
    }

    async fn size(&self, spec: &Spec) -> Result<(u64, u64), ProviderError> {
        let inherited = match spec.get("template").and_then(number) {
            Some(template) => self.source(template).await?.fields,
            None => Spec::new(),
        };
        let figure = |field: &str, default: u32| {
            u64::from(spec.get(field).or(inherited.get(field)).and_then(number).unwrap_or(default))
        };
        let cores = figure("cores", if self.sort == Sort::Vm { 1 } else { ALL_CORES });
        Ok((cores * figure("sockets", 1), figure("memory", 512)))
    }

    /// Proxmox starts a guest whether or not the memory is there. Without `Sys.Audit` there is no telling.
    async fn check_room(&self, spec: &Spec, others: u32) -> Result<(), ProviderError> {
        let (node, (_, needed)) = (node(spec), self.size(spec).await?);
        let status = match self.cluster.recent(format!("/nodes/{}/status", segment(node)), None).await {
            Err(error) if error.class == ErrorClass::Denied => return Ok(()),
            status => status?,
        };
        let free = ["available", "free"].iter().find_map(|key| status["memory"][key].as_u64());
        match free.map(|bytes| (bytes >> 20).saturating_sub(needed * u64::from(others))) {
            Some(left) if left < needed => Err(ProviderError::new(
                ErrorClass::NoCapacity,
                format!("node {node} has {left} MiB of memory left, and one more needs {needed}"),
            )),
            _ => Ok(()),
        }
    }
}
