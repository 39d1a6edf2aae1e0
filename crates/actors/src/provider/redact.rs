//! Deals with the secrets in a provider's answers, before anything can print or store them.

use drover_core::{Field, Lookup, Page, ProviderError, Resource, Schema, TaskState, TraceScope};

pub(super) fn scrub_error(scope: &TraceScope, error: ProviderError) -> ProviderError {
    ProviderError::new(error.class, scope.scrub(&error.message))
}

pub(super) fn scrub_task(scope: &TraceScope, state: TaskState) -> TaskState {
    match state {
        TaskState::Failed(error) => TaskState::Failed(scrub_error(scope, error)),
        TaskState::Succeeded(warnings) => {
            TaskState::Succeeded(warnings.iter().map(|warning| scope.scrub(warning).into_owned()).collect())
        }
        other => other,
    }
}

pub(super) fn scrub_lookup(scope: &TraceScope, schema: &Schema, mut lookup: Lookup) -> Lookup {
    match &mut lookup {
        Lookup::Present(resource) => scrub_resource(scope, schema, resource),
        Lookup::Unknown(error) => *error = scrub_error(scope, error.clone()),
        Lookup::Gone => {}
    }
    lookup
}

pub(super) fn scrub_page(scope: &TraceScope, schema: &Schema, mut page: Page) -> Page {
    for resource in &mut page.resources {
        scrub_resource(scope, schema, resource);
    }
    for unreadable in &mut page.unreadable {
        unreadable.error = scrub_error(scope, unreadable.error.clone());
    }
    page
}

/// A sensitive value stays, since plans compare it. Its name is noted, so that whatever shows it masks it.
fn scrub_resource(scope: &TraceScope, schema: &Schema, resource: &mut Resource) {
    let fields = resource.spec.keys().filter(|name| schema.field(name).is_some_and(Field::holds_sensitive));
    let outputs =
        resource.outputs.keys().filter(|name| schema.output(name).is_some_and(Field::holds_sensitive));
    resource.secret.extend(fields.chain(outputs).cloned());
    for remark in resource.warnings.iter_mut().chain(&mut resource.incomplete) {
        *remark = scope.scrub(remark).into_owned();
    }
}
