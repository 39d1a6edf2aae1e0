//! Answers the planner's questions, and holds each write against the policies once more.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::{
    Address, Kind, Mark, Path, Proposal, ProviderError, Spec, Stack,
    ledger::Forecast,
    policy::{Subject, Violation},
    prepare,
};
use drover_plan::{Declared, Diagnostics, Finding, Location, Manifest, Plan, Question};
use futures_util::{StreamExt, stream};

use crate::{accounts::Accounts, engine::Services, provider::ProviderHandle};

pub(crate) type Findings = BTreeMap<Address, Finding>;

/// How many resources are asked about at once.
const AT_ONCE: usize = 32;

/// Sorts what the policy `name` has said into `finding`. One that fails denies.
fn file(finding: &mut Finding, name: &str, part: Option<&str>, said: Result<Vec<Violation>, ProviderError>) {
    let about = part.map(|part| format!(", on `{part}`")).unwrap_or_default();
    for Violation { rule, message, mandatory, .. } in said.iter().flatten() {
        let list = if *mandatory { &mut finding.denials } else { &mut finding.notes };
        list.push(format!("policy {name}/{rule}{about}: {message}"));
    }
    let failure = said.err().map(|error| format!("the policy pack `{name}` failed: {error}"));
    finding.denials.extend(failure.filter(|failure| !finding.denials.contains(failure)));
}

/// The resource, and the templates in it.
fn subjects(
    stack: &Stack,
    declared: &Declared,
    kind: &dyn Kind,
    spec: &Spec,
) -> Vec<(Option<Path>, Subject)> {
    let subject = |kind: &str, spec: &Spec, part: Option<Path>| {
        let mut subject = Subject::new(stack.clone(), declared.address.clone(), kind, spec.clone());
        (subject.part, subject.protect) = (part.as_ref().map(Path::to_string), declared.protects(false));
        (part, subject)
    };
    let templates = kind
        .templates(spec)
        .into_iter()
        .filter_map(|(path, kind)| Some(subject(&kind, path.get(spec)?.as_object()?, Some(path))));
    [subject(&declared.kind, spec, None)].into_iter().chain(templates).collect()
}

pub(crate) async fn forecast(
    provider: &ProviderHandle,
    kind: &Arc<dyn Kind>,
    mark: Mark,
    proposal: Proposal,
) -> Result<Forecast, ProviderError> {
    let asked = Arc::new((mark, proposal));
    let ask = || {
        let (kind, asked) = (kind.clone(), asked.clone());
        async move { kind.forecast(&asked.0, &asked.1).await }
    };
    provider.query(ask).await
}

impl Services {
    /// What the policies make of `spec`: each may mend it in turn, and then all judge it.
    pub(crate) async fn examine(
        &self,
        stack: &Stack,
        declared: &Declared,
        kind: &dyn Kind,
        spec: &Spec,
        mend: bool,
    ) -> Finding {
        let mut finding = Finding { asked: spec.clone(), ..Finding::default() };
        if self.policies.is_empty() {
            return finding;
        }
        let mut mended = spec.clone();
        for at in (0..subjects(stack, declared, kind, spec).len()).filter(|_| mend) {
            let Some((path, mut subject)) = subjects(stack, declared, kind, &mended).into_iter().nth(at)
            else {
                break;
            };
            for (name, policy) in self.policies.iter() {
                let said = policy.remediate(&mut subject).await;
                file(&mut finding, name, subject.part.as_deref(), said);
            }
            match path {
                Some(path) => path.set(&mut mended, subject.spec.into()),
                None => mended = subject.spec,
            }
        }
        match Some(mended).filter(|mended| mended != spec).map(|mended| prepare(kind, mended)).transpose() {
            Ok(remedied) => finding.remedied = remedied.filter(|remedied| remedied != spec),
            Err(problems) => finding
                .denials
                .extend(problems.iter().map(|problem| format!("a remediation made it invalid: {problem}"))),
        }
        for (_, subject) in subjects(stack, declared, kind, finding.remedied.as_ref().unwrap_or(spec)) {
            for (name, policy) in self.policies.iter() {
                file(&mut finding, name, subject.part.as_deref(), policy.analyze(&subject).await);
            }
        }
        for said in finding.notes.iter_mut().chain(&mut finding.denials) {
            *said = self.bus.scrub_echo(said);
        }
        finding
    }

    /// Finds out what `findings` does not have yet. Returns whether that calls for another draft.
    pub(crate) async fn answer(
        &self,
        manifest: &Manifest,
        accounts: &Accounts,
        questions: &[Question],
        findings: &mut Arc<Findings>,
    ) -> bool {
        let known = findings.clone();
        let answer = async |question: &Question| {
            let declared = &manifest.resources()[question.index];
            let (provider, kind) = accounts.kind(&declared.provider, &declared.kind)?;
            let (mut finding, is_new) = match known
                .get(&declared.address)
                .filter(|finding| finding.asked == question.spec)
            {
                Some(finding) if finding.forecast.is_some() || question.proposal.is_none() => return None,
                Some(finding) => (finding.clone(), false),
                None => (self.examine(manifest.stack(), declared, &**kind, &question.spec, true).await, true),
            };
            let mut matters = is_new
                && (finding.remedied.is_some() || !finding.notes.is_empty() || !finding.denials.is_empty());
            // After a remedy the change is another, which the next draft asks about.
            if let Some(proposal) =
                question.proposal.clone().filter(|_| !(is_new && finding.remedied.is_some()))
            {
                let told =
                    forecast(provider, kind, Mark::new(manifest.stack(), &declared.address, false), proposal)
                        .await;
                matters |= told != Ok(Forecast::default());
                finding.forecast = Some(told.map_err(|error| error.message));
            }
            Some((declared.address.clone(), finding, matters))
        };
        let asking: Vec<_> = questions.iter().map(answer).collect();
        let answers: Vec<_> = stream::iter(asking).buffer_unordered(AT_ONCE).collect().await;
        drop(known);
        let (findings, mut again) = (Arc::make_mut(findings), false);
        for (address, finding, matters) in answers.into_iter().flatten() {
            again |= matters;
            findings.insert(address, finding);
        }
        again
    }

    /// Has the policies judge the stack as a whole.
    pub(crate) async fn examine_stack(
        &self,
        manifest: &Manifest,
        accounts: &Accounts,
        findings: &Findings,
        plan: &mut Plan,
    ) -> Result<(), Diagnostics> {
        if self.policies.is_empty() || findings.is_empty() {
            return Ok(());
        }
        let of = |declared: &Declared| {
            let (finding, (_, kind)) =
                (findings.get(&declared.address)?, accounts.kind(&declared.provider, &declared.kind)?);
            Some(subjects(
                manifest.stack(),
                declared,
                &**kind,
                finding.remedied.as_ref().unwrap_or(&finding.asked),
            ))
        };
        let all: Vec<Subject> =
            manifest.resources().iter().filter_map(of).flatten().map(|(_, subject)| subject).collect();
        let mut whole = Finding::default();
        for (name, policy) in self.policies.iter() {
            file(&mut whole, name, None, policy.analyze_stack(&all).await);
        }
        for note in &whole.notes {
            plan.remark(self.bus.scrub_echo(note));
        }
        let at = Location::whole(format!("stack {}", manifest.stack()));
        Diagnostics::check(
            whole
                .denials
                .iter()
                .map(|denial| at.error(format!("it is denied: {}", self.bus.scrub_echo(denial)), ""))
                .collect(),
        )
    }
}
