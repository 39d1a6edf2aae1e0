//! Which plugins there are, and which one a request means.

use std::{
    fmt,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use drover_core::text::suggest;
use semver::Version;
use serde::{Serialize, Serializer};

use crate::Failure;

/// The two sorts of plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PluginKind {
    /// A provider of resources.
    Resource,
    /// A policy pack.
    Analyzer,
}

impl fmt::Display for PluginKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Resource { "resource" } else { "analyzer" })
    }
}

/// Where a plugin was found. Of two with one version, the earlier is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// At the path that was asked for.
    Configured,
    /// In this process.
    InProcess,
    /// In Pulumi's plugin folder.
    Folder,
    /// On `PATH`.
    Path,
}

/// A plugin that has been found, and not loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resolved {
    /// Its sort.
    pub kind: PluginKind,
    /// Its name.
    pub name: String,
    /// Unknown for one at a path of its own, until it runs.
    #[serde(serialize_with = "as_text")]
    pub version: Option<Version>,
    /// Where it was found.
    pub source: Source,
    /// Its executable, or its folder.
    pub path: Option<PathBuf>,
    /// For one in this process, the schema that it was given.
    #[serde(skip)]
    pub(crate) schema: Option<String>,
}

fn as_text<S: Serializer>(version: &Option<Version>, serializer: S) -> Result<S::Ok, S::Error> {
    version.as_ref().map(Version::to_string).serialize(serializer)
}

impl Resolved {
    pub(crate) fn new(
        kind: PluginKind,
        name: &str,
        version: Option<Version>,
        source: Source,
        path: Option<PathBuf>,
    ) -> Self {
        Self { kind, name: name.to_owned(), version, source, path, schema: None }
    }

    /// Its package's schema, if that can be had without running it: from `schema.json` in its folder.
    pub fn schema(&self) -> Option<String> {
        let folder = self.path.as_deref().and_then(|path| {
            if path.is_dir() { Some(path) } else { path.parent().filter(|_| self.source != Source::Path) }
        });
        self.schema.clone().or_else(|| std::fs::read_to_string(folder?.join("schema.json")).ok())
    }
}

impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.path.iter().try_for_each(|path| write!(f, " at {}", path.display()))
    }
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn split_kind(text: &str) -> Option<(PluginKind, &str)> {
    [PluginKind::Resource, PluginKind::Analyzer]
        .into_iter()
        .find_map(|kind| Some((kind, text.strip_prefix(&format!("{kind}-"))?)))
}

/// Those in `<kind>-<name>-v<version>` folders, but for installs that have not ended.
pub(crate) fn in_folder(folder: &Path) -> Vec<Resolved> {
    let installed = entries(folder).filter_map(|(own, path)| {
        let (kind, rest) = split_kind(&own)?;
        let is_temporary =
            rest.rsplit_once(".tmp").is_some_and(|(_, digits)| digits.bytes().all(|c| c.is_ascii_digit()));
        let (name, version) =
            rest.match_indices("-v").find_map(|(at, _)| Some((&rest[..at], rest[at + 2..].parse().ok()?)))?;
        let is_whole = path.is_dir() && !is_temporary && !folder.join(format!("{own}.partial")).exists();
        let program =
            Some(path.join(format!("pulumi-{kind}-{name}"))).filter(|program| is_executable(program));
        is_whole.then(|| Resolved::new(kind, name, Some(version), Source::Folder, program.or(Some(path))))
    });
    installed.collect()
}

/// The executables `pulumi-<kind>-<name>` in `folder`.
pub(crate) fn on_path(folder: &Path) -> impl Iterator<Item = Resolved> {
    entries(folder).filter_map(|(own, path)| {
        let (kind, name) = split_kind(own.strip_prefix("pulumi-")?)?;
        is_executable(&path).then(|| Resolved::new(kind, name, None, Source::Path, Some(path)))
    })
}

/// That very `version`, or else the highest that is stable. One on `PATH` comes last, and is held to the version once it runs.
pub(crate) fn choose(
    all: Vec<Resolved>,
    kind: PluginKind,
    name: &str,
    version: Option<&Version>,
) -> Result<Resolved, Failure> {
    let (named, others): (Vec<_>, Vec<_>) =
        all.into_iter().filter(|one| one.kind == kind).partition(|one| one.name == name);
    let fitting = named
        .iter()
        .filter(|one| version.is_none() || one.version.is_none() || one.version.as_ref() == version);
    let rank = |one: &&Resolved| {
        std::cmp::Reverse(one.version.clone().map(|version| (version.pre.is_empty(), version)))
    };
    fitting.min_by_key(rank).cloned().ok_or_else(|| {
        let wanted = version.map(|version| format!(" {version}")).unwrap_or_default();
        let found = match (&named[..], &others[..]) {
            ([], []) => "none is installed".to_owned(),
            ([], others) => suggest(name, others.iter().map(|one| one.name.as_str())),
            (named, _) => format!("found {}", named.iter().map(Resolved::to_string).collect::<Vec<_>>().join(", ")),
        };
        Failure::not_sent(format!("there is no {kind} plugin `{name}`{wanted} in Pulumi's plugin folder or on PATH ({found}); install it, or set `path`"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_stable_version_wins_and_path_comes_last() {
        let all = |versions: &[&str]| -> Vec<Resolved> {
            versions
                .iter()
                .map(|text| Resolved::new(PluginKind::Resource, "x", text.parse().ok(), Source::Folder, None))
                .collect()
        };
        let chosen = |versions: &[&str], wanted: &str| {
            choose(all(versions), PluginKind::Resource, "x", wanted.parse().ok().as_ref())
                .map(|one| one.to_string())
                .map_err(|error| error.message)
        };
        assert_eq!(chosen(&["", "1.9.0", "1.10.0", "2.0.0-rc1"], "").unwrap(), "x 1.10.0");
        assert_eq!(chosen(&["", "2.0.0-rc1"], "").unwrap(), "x 2.0.0-rc1");
        assert_eq!(chosen(&["", "1.9.0", "1.10.0"], "1.9.0").unwrap(), "x 1.9.0");
        assert_eq!(chosen(&["", "1.10.0"], "1.9.0").unwrap(), "x");
        assert!(chosen(&["1.10.0"], "1.9.0").unwrap_err().contains("found x 1.10.0"));
    }
}
