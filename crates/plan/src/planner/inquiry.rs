//! What the planner cannot work out: what policies say, and what a change to a plugin's resource does.
//!
//! It stays pure by asking. Each draft comes with its questions, and the next is made with the findings.

use drover_core::{Address, FieldChange, Proposal, Resource, Spec, ledger::Forecast};

use super::Planner;
use crate::Declared;

/// One declared resource that needs looking into.
pub struct Question {
    /// Its position in the manifest.
    pub index: usize,
    /// Its spec, with references filled in as far as they are known.
    pub spec: Spec,
    /// The change, if only its provider can judge it.
    pub proposal: Option<Proposal>,
}

/// The answers about one resource. They hold only while its spec is as it was asked about.
#[derive(Clone, Default)]
pub struct Finding {
    /// That spec.
    pub asked: Spec,
    /// What policies have made of it, if they changed it.
    pub remedied: Option<Spec>,
    /// What they advise.
    pub notes: Vec<String>,
    /// Why they deny it.
    pub denials: Vec<String>,
    /// What its provider says of the change.
    pub forecast: Option<Result<Forecast, String>>,
}

impl Finding {
    /// The top-level fields that policies have changed.
    pub(super) fn remedies(&self) -> Spec {
        let Some(remedied) = &self.remedied else { return Spec::new() };
        let names = self
            .asked
            .keys()
            .chain(remedied.keys())
            .filter(|name| self.asked.get(*name) != remedied.get(*name));
        names.map(|name| (name.clone(), remedied.get(name).cloned().unwrap_or_default())).collect()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        matches!(&self.forecast, Some(Ok(forecast)) if forecast.is_unchanged)
    }

    pub(super) fn outputs(&self) -> Option<Spec> {
        self.forecast.as_ref()?.as_ref().ok()?.outputs.clone()
    }
}

impl<'a> Planner<'a> {
    /// Asks about `declared`, and acts on what the policies have found.
    pub(super) fn inquire(
        &mut self,
        declared: &Declared,
        spec: &Spec,
        is_open: bool,
    ) -> Result<Option<&'a Finding>, String> {
        if self.has_policies || is_open {
            self.questions.push(Question { index: self.position, spec: spec.clone(), proposal: None });
        }
        let address: &Address = &declared.address;
        let Some(finding) = self.findings.get(address).filter(|finding| finding.asked == *spec) else {
            return Ok(None);
        };
        finding.notes.iter().for_each(|note| self.notice(address, note.clone()));
        for denial in &finding.denials {
            self.reject(address, format!("`{address}` is denied: {denial}"), "")?;
        }
        Ok(Some(finding))
    }

    /// Asks an open kind about making `spec`, or about these changes to `resource`. Marks those that force a replacement.
    pub(super) fn propose(
        &mut self,
        spec: &Spec,
        finding: Option<&Finding>,
        change: Option<(&Resource, &mut [FieldChange])>,
    ) -> Result<(), String> {
        let mut proposal = Proposal::new(spec.clone());
        if let Some((resource, changes)) = &change {
            proposal.spec.clone_from(&resource.spec);
            changes.iter().for_each(|change| change.path.set(&mut proposal.spec, change.new.clone()));
            proposal.changed = Some((*resource).clone());
        }
        self.questions.last_mut().into_iter().for_each(|question| question.proposal = Some(proposal.clone()));
        let forecast = finding.and_then(|finding| finding.forecast.clone()).transpose()?;
        let (Some(Forecast { replaces, .. }), Some((_, changes))) = (forecast, change) else { return Ok(()) };
        let is_named = |change: &FieldChange| replaces.iter().any(|field| field == change.path.field());
        // It may name an input that it derives from those that changed.
        let all = !replaces.is_empty() && !changes.iter().any(is_named);
        changes.iter_mut().for_each(|change| change.forces_replacement = all || is_named(change));
        Ok(())
    }
}
