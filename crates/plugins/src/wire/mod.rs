//! The messages of Pulumi's plugin protocol, as far as this host uses it.
//!
//! Fields are named as the protocol names them. More may be added, so end a literal with `..Default::default()`.

mod properties;
mod schema;

use std::collections::BTreeMap;

pub use self::properties::Properties;
pub(crate) use self::schema::SecretProperties;

macro_rules! messages {
    ($($(#[$doc:meta])* $message:ident { $($tag:tt $field:ident: $type:ty = [$($form:tt)*],)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, PartialEq, prost::Message)]
            pub struct $message {
                $(#[doc = concat!("Field ", $tag, ".")] #[prost($($form)*, tag = $tag)] pub $field: $type,)*
            }
        )*

        /// Each field's message, name, number and form, to be held against the SDK's descriptors.
        #[doc(hidden)]
        pub const FIELDS: &[(&str, &str, u32, &str)] =
            &[$($((stringify!($message), stringify!($field), $tag, stringify!($($form)*)),)*)*];
    };
}

messages! {
    /// No fields.
    Empty {}
    /// A plugin's version.
    PluginInfo {
        1 version: String = [string],
    }
    /// The first call to a provider.
    ProviderHandshakeRequest {
        1 engine_address: String = [string],
        4 configure_with_urn: bool = [bool],
    }
    /// What it can do. One that answers also supports previews.
    ProviderHandshakeResponse {
        1 accept_secrets: bool = [bool],
    }
    /// Asks for the package's schema.
    GetSchemaRequest {
        1 version: i32 = [int32],
    }
    /// That schema, in JSON.
    GetSchemaResponse {
        1 schema: String = [string],
    }
    /// A provider's settings, both as text and as values.
    ConfigureRequest {
        1 variables: BTreeMap<String, String> = [btree_map = "string, string"],
        2 args: Properties = [message, required],
        3 accept_secrets: bool = [bool],
        5 sends_old_inputs: bool = [bool],
        6 sends_old_inputs_to_delete: bool = [bool],
        7 id: Option<String> = [string, optional],
        8 urn: Option<String> = [string, optional],
        9 name: Option<String> = [string, optional],
        10 r#type: Option<String> = [string, optional],
    }
    /// What it can do, if it had no handshake.
    ConfigureResponse {
        1 accept_secrets: bool = [bool],
        2 supports_preview: bool = [bool],
    }
    /// The settings that it lacks.
    ConfigureErrorMissingKeys {
        1 missing_keys: Vec<MissingKey> = [message, repeated],
    }
    /// One of those.
    MissingKey {
        1 name: String = [string],
        2 description: String = [string],
    }
    /// Inputs to validate and complete. `olds` are the last checked ones.
    CheckRequest {
        1 urn: String = [string],
        2 olds: Properties = [message, required],
        3 news: Properties = [message, required],
        5 random_seed: Vec<u8> = [bytes],
        6 name: String = [string],
        7 r#type: String = [string],
    }
    /// The inputs with their defaults, or what is wrong with them.
    CheckResponse {
        1 inputs: Properties = [message, required],
        2 failures: Vec<CheckFailure> = [message, repeated],
    }
    /// One thing that is wrong.
    CheckFailure {
        1 property: String = [string],
        2 reason: String = [string],
    }
    /// Old outputs, to be held against new inputs.
    DiffRequest {
        1 id: String = [string],
        2 urn: String = [string],
        3 olds: Properties = [message, required],
        4 news: Properties = [message, required],
        6 old_inputs: Properties = [message, required],
        7 name: String = [string],
        8 r#type: String = [string],
    }
    /// How they differ. `changes` is 0 if the provider does not say, 1 for not at all, and 2 for somehow.
    DiffResponse {
        1 replaces: Vec<String> = [string, repeated],
        2 stables: Vec<String> = [string, repeated],
        4 changes: i32 = [int32],
        5 diffs: Vec<String> = [string, repeated],
        6 detailed_diff: BTreeMap<String, PropertyDiff> = [btree_map = "string, message"],
        7 has_detailed_diff: bool = [bool],
    }
    /// `kind` is 0 for added, 2 for deleted and 4 for changed, and one more if that replaces.
    PropertyDiff {
        1 kind: i32 = [int32],
        2 input_diff: bool = [bool],
    }
    /// A resource to make or, with `preview`, to imagine. `timeout` is in seconds.
    CreateRequest {
        1 urn: String = [string],
        2 properties: Properties = [message, required],
        3 timeout: f64 = [double],
        4 preview: bool = [bool],
        5 name: String = [string],
        6 r#type: String = [string],
    }
    /// Its ID and outputs.
    CreateResponse {
        1 id: String = [string],
        2 properties: Properties = [message, required],
    }
    /// A resource to read, with what was last known.
    ReadRequest {
        1 id: String = [string],
        2 urn: String = [string],
        3 properties: Properties = [message, required],
        4 inputs: Properties = [message, required],
        5 name: String = [string],
        6 r#type: String = [string],
    }
    /// How it is. With no `id`, it is gone.
    ReadResponse {
        1 id: String = [string],
        2 properties: Properties = [message, required],
        3 inputs: Properties = [message, required],
    }
    /// A change in place, from old outputs to new inputs.
    UpdateRequest {
        1 id: String = [string],
        2 urn: String = [string],
        3 olds: Properties = [message, required],
        4 news: Properties = [message, required],
        5 timeout: f64 = [double],
        7 preview: bool = [bool],
        8 old_inputs: Properties = [message, required],
        9 name: String = [string],
        10 r#type: String = [string],
    }
    /// Its outputs.
    UpdateResponse {
        1 properties: Properties = [message, required],
    }
    /// A resource to delete, with its outputs.
    DeleteRequest {
        1 id: String = [string],
        2 urn: String = [string],
        3 properties: Properties = [message, required],
        4 timeout: f64 = [double],
        5 old_inputs: Properties = [message, required],
        6 name: String = [string],
        7 r#type: String = [string],
    }
    /// A resource that exists, though the call failed.
    ErrorResourceInitFailed {
        1 id: String = [string],
        2 properties: Properties = [message, required],
        3 reasons: Vec<String> = [string, repeated],
        4 inputs: Properties = [message, required],
    }
    /// The first call to an analyzer.
    AnalyzerHandshakeRequest {
        1 engine_address: String = [string],
    }
    /// Where it runs.
    AnalyzerStackConfigureRequest {
        1 stack: String = [string],
        2 project: String = [string],
        3 organization: String = [string],
        4 dry_run: bool = [bool],
    }
    /// A pack's policies, and the settings that it brings.
    AnalyzerInfo {
        1 name: String = [string],
        3 policies: Vec<PolicyInfo> = [message, repeated],
        4 version: String = [string],
        5 supports_config: bool = [bool],
        6 initial_config: BTreeMap<String, PolicyConfig> = [btree_map = "string, message"],
    }
    /// One policy. A level is 0 for advisory, 1 for mandatory, 2 for disabled and 3 for remediate.
    PolicyInfo {
        1 name: String = [string],
        3 description: String = [string],
        5 enforcement_level: i32 = [int32],
        6 config_schema: Option<PolicyConfigSchema> = [message, optional],
    }
    /// The JSON Schema of each of its settings.
    PolicyConfigSchema {
        1 properties: Properties = [message, required],
        2 required: Vec<String> = [string, repeated],
    }
    /// One policy's level and settings.
    PolicyConfig {
        1 enforcement_level: i32 = [int32],
        2 properties: Properties = [message, required],
    }
    /// Those of every policy, by name.
    ConfigureAnalyzerRequest {
        1 policy_config: BTreeMap<String, PolicyConfig> = [btree_map = "string, message"],
    }
    /// A resource to judge or to mend.
    AnalyzeRequest {
        1 r#type: String = [string],
        2 properties: Properties = [message, required],
        3 urn: String = [string],
        4 name: String = [string],
        5 options: Option<AnalyzerResourceOptions> = [message, optional],
    }
    /// One resource of a stack.
    AnalyzerResource {
        1 r#type: String = [string],
        2 properties: Properties = [message, required],
        3 urn: String = [string],
        4 name: String = [string],
        5 options: Option<AnalyzerResourceOptions> = [message, optional],
    }
    /// How a resource is declared.
    AnalyzerResourceOptions {
        1 protect: bool = [bool],
    }
    /// A stack to judge.
    AnalyzeStackRequest {
        1 resources: Vec<AnalyzerResource> = [message, repeated],
    }
    /// What is wrong.
    AnalyzeResponse {
        2 diagnostics: Vec<AnalyzeDiagnostic> = [message, repeated],
    }
    /// One violation.
    AnalyzeDiagnostic {
        1 policy_name: String = [string],
        4 description: String = [string],
        5 message: String = [string],
        7 enforcement_level: i32 = [int32],
        8 urn: String = [string],
    }
    /// What each policy has mended, in turn.
    RemediateResponse {
        1 remediations: Vec<Remediation> = [message, repeated],
    }
    /// The whole of the mended inputs, or in `diagnostic` why there are none.
    Remediation {
        1 policy_name: String = [string],
        4 description: String = [string],
        5 properties: Properties = [message, required],
        6 diagnostic: String = [string],
    }
    /// A plugin's log line. `severity` is 0 for debug, 1 for info, 2 for warning and 3 for error.
    LogRequest {
        1 severity: i32 = [int32],
        2 message: String = [string],
        3 urn: String = [string],
        5 ephemeral: bool = [bool],
    }
}
