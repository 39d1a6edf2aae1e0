//! Works out which fields of a declaration are secret.

use std::collections::{BTreeSet, HashMap};

use drover_core::{Address, Kind, Path, Problem, Redactor, SecretFields};

use super::{Declared, Manifest, Part, respelt};

impl Manifest {
    /// Tells `redactor` of all its secrets, and of the fields that hold them.
    pub fn register_secrets(&self, redactor: &Redactor) {
        for secret in &self.secrets {
            redactor.add(secret);
        }
        for declared in self.resources.iter() {
            declared.secret().register(redactor, &declared.provider, declared.spec.iter());
        }
    }
}

impl Declared {
    /// Which of its fields are secret, and which secrets went into them.
    pub fn secret(&self) -> SecretFields<'_> {
        SecretFields { fields: &self.secret_fields, secrets: &self.secrets }
    }

    /// Notes that a secret went in at `path`, which is spelt as it was typed.
    pub(super) fn mark_secret(&mut self, path: &Path) {
        let typed = path.field().replace('-', "_");
        self.secret_fields.extend(self.spec.keys().filter(|name| name.replace('-', "_") == typed).cloned());
        if self.has_templates {
            self.secret_fields.insert(SecretFields::part(path));
        }
    }

    /// Notes the fields that are secret whatever went into them.
    pub(super) fn mark_sensitive(&mut self, kind: &dyn Kind) {
        for (name, value) in self.spec.iter() {
            if kind.schema().field(name).is_some_and(|field| field.holds_sensitive())
                || kind.masked(name, value).is_some_and(|masked| masked != *value)
            {
                self.secret_fields.insert(name.clone());
            }
        }
    }
}

/// Makes each field secret that refers to a secret one. Each of `resources` comes after those that it refers to.
pub(super) fn follow_references(resources: &mut [Declared]) {
    let mut holders: HashMap<Address, usize> = HashMap::new();
    for position in 0..resources.len() {
        let mut secret = Vec::new();
        for (path, parts) in resources[position].holes() {
            let mut references = parts.iter().flat_map(Part::references);
            let is_secret = references.any(|reference| {
                let target = holders.get(&reference.target).map(|position| &resources[*position]);
                target.is_some_and(|target| target.secret_fields.contains(reference.attribute.field()))
            });
            if is_secret {
                secret.push(path.clone());
            }
        }
        let declared = &mut resources[position];
        for path in &secret {
            declared.mark_secret(path);
        }
        if !declared.secret_fields.is_empty() {
            holders.insert(declared.address.clone(), position);
        }
    }
}

/// Whether one path lies inside the other. List indexes do not count, since a kind may regroup a list.
fn overlaps(a: &Path, b: &Path) -> bool {
    let names = |path| respelt(path).into_iter().filter(|key| key.parse::<usize>().is_err());
    names(a).zip(names(b)).all(|(a, b)| a == b)
}

/// Whether the message of `problem` may show a value, and not only the names of fields.
fn quotes_value(problem: &Problem, redactor: &Redactor) -> bool {
    let Problem { path, message, .. } = problem;
    if message.ends_with("` is missing") {
        return false;
    }
    let is_name =
        |quoted: &str| format!(".{path}").ends_with(&format!(".{quoted}")) || quoted == path.field();
    !message.split('`').skip(1).step_by(2).all(is_name)
        || message.contains('"')
        || message.contains("but is")
        || redactor.scrub_echo(message) != *message
}

/// Rewords those of `problems` that would show what lies at one of the `secret` paths.
pub(super) fn hide_values(problems: &mut [Problem], secret: &[Path], secrets: &BTreeSet<String>) {
    let redactor = Redactor::default();
    for secret in secrets {
        redactor.add(secret);
    }
    for problem in problems {
        let is_secret =
            !problem.path.keys().is_empty() && secret.iter().any(|path| overlaps(path, &problem.path));
        if is_secret && quotes_value(problem, &redactor) {
            problem.message = format!("`{}` holds a secret that is not a valid value for it", problem.path);
        }
    }
}
