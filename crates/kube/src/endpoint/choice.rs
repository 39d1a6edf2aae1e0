//! Whether the control plane's address moves, and where to.

use super::probes::Health;

/// A control-plane Node that could have the address.
#[derive(Debug, Clone)]
pub(super) struct Candidate {
    pub(super) node: String,
    pub(super) machine: String,
    /// Of the API server at its own addresses.
    pub(super) health: Health,
    pub(super) cordoned: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Situation<'a> {
    pub(super) holder: Option<&'a str>,
    /// Whether the holder was a candidate, and its Node has gone or is going.
    pub(super) left: bool,
    /// Of the API server as reached through the address.
    pub(super) address: Health,
    /// Whether the holder is judged at its own addresses: by the config, or since the address has only just reached it.
    pub(super) by_host: bool,
    pub(super) candidates: &'a [Candidate],
}

impl<'a> Situation<'a> {
    /// Why it moves, with the Nodes that would do. With no healthy one, it stays.
    pub(super) fn verdict(self) -> Option<(&'static str, Vec<&'a Candidate>)> {
        let own = self.candidates.iter().find(|one| Some(&*one.machine) == self.holder);
        let health = own.filter(|_| self.by_host).map_or(self.address, |own| own.health);
        let (why, urgent) = match own {
            _ if self.holder.is_none() => ("no machine had it", true),
            // From a machine that has the address configured too, it answers whoever holds it.
            _ if health == Health::Failed || own.is_some_and(|own| own.health == Health::Failed) => {
                ("its holder failed its health checks", true)
            }
            None if self.left => ("its holder's Node was deleted", true),
            Some(own) if own.cordoned => ("its holder was cordoned", false),
            _ => return None,
        };
        let healthy = || {
            self.candidates
                .iter()
                .filter(|one| one.health == Health::Good && Some(&*one.machine) != self.holder)
        };
        let last_resort = urgent && healthy().all(|one| one.cordoned);
        let heirs: Vec<_> = healthy().filter(|one| !one.cordoned || last_resort).collect();
        (!heirs.is_empty()).then_some((why, heirs))
    }
}

#[cfg(test)]
mod tests {
    use super::{Health::*, *};

    /// The machines are `0`, `1`, …, and the holder is `0`.
    fn heirs(address: Health, by_host: bool, nodes: &[(Health, bool)]) -> String {
        let candidate = |(at, &(health, cordoned)): (usize, _)| Candidate {
            node: String::new(),
            machine: at.to_string(),
            health,
            cordoned,
        };
        let candidates: Vec<_> = nodes.iter().enumerate().map(candidate).collect();
        let situation =
            Situation { holder: Some("0"), left: false, address, by_host, candidates: &candidates };
        situation
            .verdict()
            .into_iter()
            .flat_map(|(_, heirs)| heirs)
            .map(|heir| heir.machine.as_str())
            .collect()
    }

    #[test]
    fn it_moves_only_for_a_reason_and_only_to_another_healthy_node() {
        let [good, failed, cordoned] = [(Good, false), (Failed, false), (Good, true)];
        assert_eq!(heirs(Unsure, false, &[(Unsure, false), good]), "");
        assert_eq!(heirs(Good, false, &[failed, good]), "1");
        assert_eq!(heirs(Failed, false, &[good, good, failed, cordoned]), "1");
        assert_eq!(heirs(Failed, false, &[good, failed, cordoned]), "2");
        assert_eq!(heirs(Failed, false, &[good, failed]), "");
        assert_eq!(heirs(Failed, true, &[good, good]), "");
        assert_eq!(heirs(Good, true, &[failed, good]), "1");
        assert_eq!(heirs(Good, false, &[cordoned, cordoned, good]), "2");
        assert_eq!(heirs(Good, false, &[cordoned, cordoned]), "");
    }
}
