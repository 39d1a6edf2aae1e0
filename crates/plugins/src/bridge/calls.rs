//! The protocol's calls about one resource, each as Pulumi's own engine makes it.

use std::sync::Arc;

use drover_core::{Mark, Spec, ledger::Ledger};

use super::state::State;
use crate::{
    Failure, LoadedProvider, ResourceProvider,
    failure::optional,
    setup::{Abilities, accepted},
    values,
    wire::*,
};

/// What new inputs mean for a resource.
#[derive(PartialEq)]
pub(super) enum Difference {
    None,
    Update,
    /// Because of these fields.
    Replace(Vec<String>),
}

pub(super) struct Calls {
    plugin: LoadedProvider,
    ledger: Arc<dyn Ledger>,
    abilities: Abilities,
    kind: String,
    name: String,
    urn: String,
}

impl Calls {
    /// For the resource with `mark`, or for one that nobody owns.
    pub(super) async fn new(
        plugin: LoadedProvider,
        ledger: Arc<dyn Ledger>,
        kind: &str,
        mark: Option<&Mark>,
    ) -> Result<Self, Failure> {
        let name = mark.map_or("unmanaged".to_owned(), |mark| {
            mark.address().map_or_else(|| mark.key().to_owned(), |address| address.to_string())
        });
        let urn = values::urn(mark.map_or(values::PROJECT, |mark| mark.stack().as_str()), kind, &name);
        Ok(Self { abilities: plugin.0.abilities().await?, plugin, ledger, kind: kind.to_owned(), name, urn })
    }

    fn sendable(&self, properties: &Properties) -> Properties {
        if self.abilities.secrets { properties.clone() } else { values::unwrapped(properties) }
    }

    fn names(&self) -> (String, String, String) {
        (self.urn.clone(), self.name.clone(), self.kind.clone())
    }

    fn seconds(&self) -> f64 {
        self.plugin.0.request.task_timeout.as_secs_f64()
    }

    /// With the `old` state, generated names stay as they are. Without it they are fresh.
    pub(super) async fn check(&self, spec: &Spec, old: Option<&State>) -> Result<Properties, Failure> {
        let (news, (urn, name, r#type)) = (
            values::encode(spec, |text| self.abilities.secrets && self.ledger.is_secret(text)),
            self.names(),
        );
        let olds = old.map(|old| self.sendable(&old.inputs)).unwrap_or_default();
        let request = CheckRequest {
            urn,
            name,
            r#type,
            olds,
            news: news.clone(),
            random_seed: (0..32).map(|_| fastrand::u8(..)).collect(),
        };
        accepted(optional(self.plugin.check(request).await)?, news)
    }

    pub(super) async fn diff(&self, old: &State, inputs: &Properties) -> Result<Difference, Failure> {
        let ([olds, old_inputs, news], (urn, name, r#type)) =
            ([&old.outputs, &old.inputs, inputs].map(|one| self.sendable(one)), self.names());
        let told = optional(
            self.plugin
                .diff(DiffRequest { id: old.id.clone(), urn, name, r#type, olds, old_inputs, news })
                .await,
        )?
        .unwrap_or_default();
        let detailed = told
            .detailed_diff
            .iter()
            .filter(|(_, diff)| told.has_detailed_diff && diff.kind % 2 == 1)
            .map(|(path, _)| path);
        let field = |path: &String| {
            path.trim_start_matches("[\"").split(['.', '[', '"']).next().unwrap_or_default().to_owned()
        };
        let replaces: Vec<String> = told.replaces.iter().chain(detailed).map(field).collect();
        Ok(match told.changes {
            1 => Difference::None,
            2 if replaces.is_empty() => Difference::Update,
            2 => Difference::Replace(replaces),
            _ if values::decode(&old.inputs) == values::decode(inputs) => Difference::None,
            _ => Difference::Update,
        })
    }

    pub(super) async fn create(&self, inputs: &Properties, preview: bool) -> Result<CreateResponse, Failure> {
        let (urn, name, r#type) = self.names();
        self.plugin
            .create(CreateRequest {
                urn,
                name,
                r#type,
                properties: self.sendable(inputs),
                timeout: self.seconds(),
                preview,
            })
            .await
    }

    pub(super) async fn update(
        &self,
        old: &State,
        inputs: &Properties,
        preview: bool,
    ) -> Result<Properties, Failure> {
        let ([olds, old_inputs, news], (urn, name, r#type)) =
            ([&old.outputs, &old.inputs, inputs].map(|one| self.sendable(one)), self.names());
        let request = UpdateRequest {
            id: old.id.clone(),
            urn,
            name,
            r#type,
            olds,
            old_inputs,
            news,
            timeout: self.seconds(),
            preview,
        };
        Ok(self.plugin.update(request).await?.properties)
    }

    /// The outputs that a create, or an update of `old`, would give. A provider that has not said that it
    /// can preview is not asked, since it would really do it.
    pub(super) async fn preview(
        &self,
        old: Option<&State>,
        inputs: &Properties,
    ) -> Result<Option<Properties>, Failure> {
        let preview = async {
            match old {
                _ if !self.abilities.preview => Ok(None),
                Some(old) => self.update(old, inputs, true).await.map(Some),
                None => self.create(inputs, true).await.map(|made| Some(made.properties)),
            }
        };
        let limit = self.plugin.0.request.request_timeout;
        tokio::time::timeout(limit, preview)
            .await
            .unwrap_or_else(|_| Err(Failure::failed(format!("its plugin gave no preview within {limit:?}"))))
    }

    /// `None` if the provider cannot read.
    pub(super) async fn read(&self, known: &State) -> Result<Option<ReadResponse>, Failure> {
        let ([properties, inputs], (urn, name, r#type)) =
            ([&known.outputs, &known.inputs].map(|one| self.sendable(one)), self.names());
        match self
            .plugin
            .read(ReadRequest { id: known.id.clone(), urn, name, r#type, properties, inputs })
            .await
        {
            Err(Failure { partial: Some(partial), .. }) => Ok(Some(ReadResponse {
                id: known.id.clone(),
                properties: partial.properties,
                inputs: partial.inputs,
            })),
            reply => optional(reply),
        }
    }

    pub(super) async fn delete(&self, old: &State) -> Result<(), Failure> {
        let ([properties, old_inputs], (urn, name, r#type)) =
            ([&old.outputs, &old.inputs].map(|one| self.sendable(one)), self.names());
        self.plugin
            .delete(DeleteRequest {
                id: old.id.clone(),
                urn,
                name,
                r#type,
                properties,
                old_inputs,
                timeout: self.seconds(),
            })
            .await
            .map(drop)
    }
}
