//! What a plan asks of its providers, and what that costs.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_core::{Action, Address, Cost, Lookup, Prices, Proposal, Resource, Spec};

use crate::{ApplyJob, Catalog, Job, Notice, Observed, Plan};

fn present<'a>(observed: &'a Observed, provider: &str, kind: &str, id: Option<&str>) -> Option<&'a Resource> {
    let Lookup::Present(resource) = observed.get(provider)?.get(kind)?.lookup(id?) else { return None };
    Some(resource)
}

impl Plan {
    /// For each create, replacement and change in place: the job, and what it asks for.
    #[doc(hidden)]
    pub fn proposals(&self, observed: &Observed, catalog: &Catalog) -> Vec<(&ApplyJob, Proposal)> {
        let Some(schedule) = &self.schedule else { return Vec::new() };
        let changes: HashMap<&Address, _> =
            self.changes.iter().map(|change| (&change.address, change)).collect();
        let changing: HashSet<&str> = changes.keys().map(|address| address.name()).collect();
        let deletions = self.summary.delete + self.summary.replace;
        let jobs = schedule
            .jobs
            .iter()
            .filter_map(|job| if let Job::Apply(job) = job { Some(&**job) } else { None });
        jobs.filter_map(|job| {
            let (declared, change) = (&job.declared, changes.get(&job.declared.address)?);
            let kind = catalog.kind(&declared.provider, &declared.kind)?;
            let mut proposal = Proposal::new(job.planned(&**kind, &schedule.known)?);
            proposal.early = deletions > usize::from(job.action == Action::Replace)
                || declared.depends_on.iter().any(|needed| changing.contains(needed.name()));
            match job.action {
                Action::Create => {}
                Action::Replace => proposal.replaced.clone_from(&change.id),
                _ => {
                    let resource = present(observed, &change.provider, &change.kind, change.id.as_deref())?;
                    let differs =
                        |name: &String| change.fields.iter().any(|field| field.path.field() == name);
                    // A field that is no longer declared goes back to its default.
                    for field in change.fields.iter().filter(|field| {
                        field.path.keys().len() == 1 && kind.schema().field(field.path.field()).is_some()
                    }) {
                        proposal.spec.entry(field.path.field()).or_insert_with(|| field.new.clone());
                    }
                    proposal.spec.retain(|name, _| differs(name));
                    proposal.changed = Some(resource.clone());
                }
            }
            Some((job, proposal))
        })
        .collect()
    }

    /// Fills in the costs, from the price lists of the providers that charge.
    #[doc(hidden)]
    pub fn appraise(&mut self, observed: &Observed, catalog: &Catalog, prices: &BTreeMap<&str, &Prices>) {
        let cost = |provider: &str, kind: &str, spec: &Spec| {
            let prices = prices.get(provider)?;
            Some(
                catalog
                    .kind(provider, kind)?
                    .monthly_cost(spec, prices)
                    .map(|monthly| Cost::new(monthly, &prices.currency)),
            )
        };
        let mut after = HashMap::new();
        for (ApplyJob { declared, .. }, Proposal { spec, changed, .. }) in self.proposals(observed, catalog) {
            let mut whole = changed.map(|resource| resource.spec).unwrap_or_default();
            whole.extend(spec);
            after.insert(declared.address.clone(), cost(&declared.provider, &declared.kind, &whole));
        }
        for change in self.changes.iter_mut().filter(|change| change.action != Action::Release) {
            let before = present(observed, &change.provider, &change.kind, change.id.as_deref());
            let before = before.and_then(|resource| cost(&change.provider, &change.kind, &resource.spec));
            let saved = before.map(|cost| cost.map(|cost| Cost::new(-cost.monthly, &cost.currency)));
            let spent =
                after.get(&change.address).filter(|_| change.action != Action::Delete).cloned().flatten();
            match saved
                .into_iter()
                .chain(spent)
                .collect::<Option<Vec<Cost>>>()
                .map(|parts| Cost::totals(&parts))
            {
                Some(mut totals) if totals.len() <= 1 => change.cost = totals.pop(),
                _ if change.fields.is_empty() && change.action != Action::Delete => {}
                _ => {
                    let message = "its cost cannot be told, and is not in the total".to_owned();
                    self.notices.push(Notice { address: Some(change.address.clone()), message });
                }
            }
        }
        self.cost = Cost::totals(self.changes.iter().filter_map(|change| change.cost.as_ref()));
    }

    /// Adds something that the reader should know about the plan as a whole.
    #[doc(hidden)]
    pub fn remark(&mut self, message: String) {
        self.notices.push(Notice { address: None, message });
    }
}
