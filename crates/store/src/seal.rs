//! Encrypts the secrets that must be stored.
//!
//! A sealed value is a version byte (1), a random 12-byte nonce, and AES-256-GCM ciphertext with
//! its tag. The key is the HMAC-SHA-256 of a fixed label under the key text.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac, rand,
};
use drover_core::Secret;

use crate::{StoreError, lock};

const VERSION: u8 = 1;

pub(crate) struct Sealer {
    /// Where the key file is, if the key was not given. It is made when something is first sealed.
    folder: Option<PathBuf>,
    text: OnceLock<Secret>,
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    rand::fill(&mut bytes)
        .map_err(|_| StoreError::Failed("the system gives no random numbers".to_owned()))?;
    Ok(bytes)
}

impl Sealer {
    pub(crate) fn from_folder(folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()), text: OnceLock::new() }
    }

    pub(crate) fn from_secret(key: &Secret) -> Self {
        Self { folder: None, text: key.clone().into() }
    }

    pub(crate) fn ephemeral() -> Result<Self, StoreError> {
        Ok(Self::from_secret(&hex::encode(random::<32>()?).into()))
    }

    fn key(&self, may_create: bool) -> Result<LessSafeKey, StoreError> {
        if let (None, Some(folder)) = (self.text.get(), &self.folder) {
            let path = folder.join("sealing.key");
            if may_create && !path.exists() {
                create_key_file(folder, &path)?;
            }
            let text = std::fs::read_to_string(&path)
                .map_err(|error| StoreError::Key(format!("cannot read {}: {error}", path.display())))?;
            self.text.get_or_init(|| text.into());
        }
        let text = self.text.get().map(|text| text.expose().trim()).filter(|text| text.len() >= 32);
        let text =
            text.ok_or_else(|| StoreError::Key("the sealing key is shorter than 32 characters".to_owned()))?;
        let bytes = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), b"drover sealing key 1");
        let key = UnboundKey::new(&AES_256_GCM, bytes.as_ref());
        key.map(LessSafeKey::new).map_err(|_| StoreError::Failed("the sealing key cannot be used".to_owned()))
    }

    pub(crate) fn seal(&self, plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let (nonce, mut body) = (random::<NONCE_LEN>()?, plain.to_vec());
        self.key(true)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from([VERSION]), &mut body)
            .map_err(|_| StoreError::Failed("sealing failed".to_owned()))?;
        Ok([&[VERSION][..], &nonce, &body].concat())
    }

    pub(crate) fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, StoreError> {
        let wrong = || StoreError::Key("this sealing key does not open the stored secrets".to_owned());
        let (nonce, body) =
            sealed.strip_prefix(&[VERSION]).and_then(<[u8]>::split_first_chunk).ok_or_else(wrong)?;
        let mut body = body.to_vec();
        let plain = self.key(false)?.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from([VERSION]),
            &mut body,
        );
        plain.map(|plain| plain.to_vec()).map_err(|_| wrong())
    }
}

/// The file appears whole or not at all, and of two processes that race, one key wins.
fn create_key_file(folder: &Path, path: &Path) -> Result<(), StoreError> {
    lock::make_folder(folder)?;
    let (text, draft) =
        (hex::encode(random::<32>()?), folder.join(format!("sealing.key.{}", hex::encode(random::<8>()?))));
    let written = lock::private_file().open(&draft).and_then(|mut file| {
        writeln!(file, "{text}")?;
        file.sync_all()?;
        match std::fs::hard_link(&draft, path) {
            Err(_) if path.exists() => {}
            // Some file systems have no hard links.
            Err(_) => std::fs::rename(&draft, path)?,
            Ok(()) => {}
        }
        if cfg!(unix) { std::fs::File::open(folder)?.sync_all() } else { Ok(()) }
    });
    let _ = std::fs::remove_file(&draft);
    written.map_err(|error| StoreError::io(path, &error))
}
