//! A language model's entry in `models.toml`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::files::Files;
use super::{Diffusion, import, ollama};
use crate::Usage;
use crate::engine::Precision;
pub use crate::engine::server::{Protocol, ServerSpec};
use crate::progress::Silent;

/// Where a language model is, and how to run it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LlmSpec {
    /// A hub repository, `owner/name`.
    pub repo: Option<String>,
    /// A GGUF file in that repository. Without one, the repository holds a safetensors checkpoint.
    pub file: Option<String>,
    /// A branch, tag or commit of that repository.
    pub revision: Option<String>,
    /// A local GGUF or checkpoint folder, in place of a repository.
    pub path: Option<PathBuf>,
    /// A model that Ollama has downloaded, in place of a repository.
    pub ollama: Option<String>,
    /// A LoRA adapter: a PEFT folder, a GGUF, `owner/name` or `owner/name/file.gguf`.
    pub adapter: Option<String>,
    /// The size of the download.
    pub gigabytes: Option<f64>,
    /// The precision in which to import a checkpoint.
    pub precision: Option<Precision>,
    /// A published GGUF of the checkpoint, `owner/name/file.gguf` or a path, to use for Q8_0.
    pub q8_0_gguf: Option<String>,
    /// Runs it as a diffusion model. Dream and LLaDA are recognised without this.
    pub diffusion: Option<Diffusion>,
    /// Runs a checkpoint in mistral.rs even if the importer supports its architecture.
    #[serde(default)]
    pub mistralrs: bool,
    /// A server that runs the model. The model's files then provide only the tokenizer.
    pub server: Option<ServerSpec>,
}

impl LlmSpec {
    /// Parses the path of a GGUF or folder, `owner/name`, `owner/name/file.gguf` or `ollama:NAME`.
    pub(crate) fn at(place: &str) -> Option<Self> {
        let hub = |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric());
        let is_gguf = |name: &str| name.to_lowercase().ends_with(".gguf");
        let (mut spec, path) = (Self::default(), Path::new(place));
        match place.splitn(3, '/').collect::<Vec<_>>()[..] {
            _ if path.exists() => spec.path = Some(path.to_owned()),
            _ if place.starts_with("ollama:") => {
                spec.ollama = Some(place["ollama:".len()..].to_owned())
            }
            [owner, name] if hub(owner) && hub(name) && !is_gguf(name) => {
                spec.repo = Some(place.to_owned())
            }
            [owner, name, file]
                if hub(owner) && hub(name) && is_gguf(file) && !Path::new(owner).exists() =>
            {
                (spec.repo, spec.file) = (Some(format!("{owner}/{name}")), Some(file.to_owned()));
            }
            _ => return None,
        }
        Some(spec)
    }

    /// The model's and the adapter's files and folders that the user named.
    pub(crate) fn local_paths(&self) -> Vec<PathBuf> {
        let locations = self.adapter.iter().chain(&self.q8_0_gguf);
        let paths = locations.filter_map(|location| Self::at(location)?.path);
        self.path.iter().cloned().chain(paths).collect()
    }

    /// Where the model's files are, and the name of its GGUF if it has one.
    pub(super) fn locate(&self) -> Result<Located> {
        let (file, revision) = (self.file.clone(), self.revision.clone());
        match (&self.repo, &self.path, &self.ollama) {
            (Some(id), None, None) => Ok((Files::Hub { id: id.clone(), revision }, file)),
            (None, Some(path), None) if path.is_dir() => Ok((Files::Folder(path.clone()), file)),
            (None, Some(path), None) => lone_file(path),
            (None, None, Some(name)) => lone_file(&ollama::locate(name)?.0),
            _ => bail!("an entry of models.toml needs one of `repo`, `path` and `ollama`"),
        }
    }

    /// Whether it names a safetensors checkpoint that runs here, and so takes a precision.
    pub(crate) fn is_local_checkpoint(&self) -> bool {
        self.server.is_none() && matches!(self.locate(), Ok((_, None)))
    }

    /// Where `q8_0_gguf` is, and its file name.
    pub(super) fn locate_q8_0_gguf(&self) -> Result<Option<(Files, String)>> {
        let Some(location) = &self.q8_0_gguf else { return Ok(None) };
        match Self::at(location).map(|spec| spec.locate()).transpose()? {
            Some((files, Some(name))) => Ok(Some((files, name))),
            _ => bail!(
                "`q8_0_gguf` is `{location}`, which is not a GGUF file or owner/name/file.gguf"
            ),
        }
    }

    /// Where the adapter's files are, if the model has an adapter.
    pub(super) fn locate_adapter(&self) -> Result<Option<Located>> {
        let own = self.ollama.as_deref().map(ollama::locate).transpose()?.and_then(|(_, own)| own);
        let Some(place) = &self.adapter else { return own.as_deref().map(lone_file).transpose() };
        ensure!(own.is_none(), Usage("this model of Ollama's has an adapter already".to_owned()));
        let unknown =
            || Usage(format!("the adapter `{place}` is not a folder, a GGUF or a hub id"));
        Self::at(place)
            .filter(|spec| spec.ollama.is_none())
            .with_context(unknown)?
            .locate()
            .map(Some)
    }

    /// The commands that make a GGUF of a checkpoint.
    #[cfg(not(feature = "mistralrs"))]
    pub(super) fn how_to_convert(&self) -> String {
        let source = match &self.repo {
            Some(repo) => format!("--remote {repo}"),
            None => format!("{:?}", self.path.clone().unwrap_or_default()),
        };
        format!(
            "Make a GGUF of it, and pass model.gguf to --model:
    git clone --depth 1 https://github.com/ggml-org/llama.cpp
    pip install -r llama.cpp/requirements/requirements-convert_hf_to_gguf.txt
    python llama.cpp/convert_hf_to_gguf.py --outtype f16 --outfile model.gguf {source}"
        )
    }

    /// Whether its weights are on this machine. It does not ask the hub.
    pub(crate) fn is_downloaded(&self) -> bool {
        let Ok((files, gguf)) = self.locate() else { return false };
        // A run reads config.json to choose the precision.
        if let Ok(Some((q8_0_files, name))) = self.locate_q8_0_gguf()
            && q8_0_files.local(&name).and(files.local("config.json")).is_some()
        {
            return true;
        }
        let here = |name: &String| files.local(name).is_some();
        match (gguf, files.local("config.json").as_deref().and_then(Path::parent)) {
            (Some(name), _) => here(&name),
            (None, Some(folder)) => import::shards(&Files::Folder(folder.to_owned()), &Silent)
                .is_ok_and(|names| names.iter().all(here)),
            (None, None) => false,
        }
    }
}

/// Where some files are, and the name of the GGUF among them if there is one.
type Located = (Files, Option<String>);

fn lone_file(path: &Path) -> Result<Located> {
    ensure!(path.exists(), "{} does not exist", path.display());
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    ensure!(
        !name.ends_with(".safetensors"),
        "pass the folder that holds {name} and its config.json"
    );
    Ok((Files::Folder(path.parent().unwrap_or(path).to_owned()), Some(name)))
}
