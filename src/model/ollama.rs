//! Finds the files of a model that Ollama has downloaded.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::disk::read_json;

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// The GGUF of the model that Ollama calls `name`, and that of its adapter if it has one.
pub fn locate(name: &str) -> Result<(PathBuf, Option<PathBuf>)> {
    // Ollama keeps its models in the user's home, or in the home of its Linux service's account.
    let stores: Vec<PathBuf> = match std::env::var_os("OLLAMA_MODELS") {
        Some(folder) => vec![folder.into()],
        None => {
            let homes = dirs::home_dir()
                .into_iter()
                .chain(["/usr/share/ollama", "/var/lib/ollama"].map(PathBuf::from));
            homes.map(|home| home.join(".ollama/models")).collect()
        }
    };
    let (model, tag) =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    let given: Vec<&str> = model.split('/').collect();
    let omitted =
        ["registry.ollama.ai", "library"].into_iter().take(3_usize.saturating_sub(given.len()));
    let parts: Vec<&str> = omitted.chain(given).chain([tag]).collect();
    // Ollama's names ignore case.
    let child = |folder: PathBuf, part: &&str| {
        let mut entries = folder.read_dir().ok()?.flatten();
        entries.find(|entry| entry.file_name().eq_ignore_ascii_case(part)).map(|entry| entry.path())
    };
    let holding = |store| {
        Some((store, parts.iter().try_fold(PathBuf::from(store).join("manifests"), child)?))
    };
    let Some((store, manifest)) = stores.iter().find_map(holding) else {
        let searched: Vec<_> = stores.iter().map(|store| store.to_string_lossy()).collect();
        bail!(
            "Ollama has no model `{name}` that can be read in {}; run `ollama pull {name}`, or set OLLAMA_MODELS to its folder",
            searched.join(" or ")
        );
    };
    let Manifest { layers } = read_json(&manifest)?;
    let blob = |kind: &str| {
        let layer = layers.iter().find(|layer| {
            layer.media_type.strip_prefix("application/vnd.ollama.image.") == Some(kind)
        })?;
        Some(store.join("blobs").join(layer.digest.replace([':', '/', '\\'], "-")))
    };
    Ok((
        blob("model").with_context(|| format!("Ollama's `{name}` has no GGUF on this machine"))?,
        blob("adapter"),
    ))
}
