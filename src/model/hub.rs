//! Files of a model on the Hugging Face hub, kept in its standard cache.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, bail};
use hf_hub::HFClientSync;
use hf_hub::HFError::{AuthRequired, CacheLockTimeout, EntryNotFound, Forbidden, RepoNotFound};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};

use crate::hash;
use crate::progress::Progress;

/// The folder in the cache that holds, or would hold, a revision's files.
pub fn snapshot(id: &str, revision: &str) -> PathBuf {
    // The cache is read directly, since building an hf-hub client takes longer than a cached run.
    let folder = hf_hub::resolve_cache_dir().join(format!("models--{}", id.replace('/', "--")));
    let commit = fs::read_to_string(folder.join("refs").join(revision));
    folder.join("snapshots").join(commit.as_deref().unwrap_or(revision).trim())
}

/// Downloads a file of the repository `id`, or gives `None` if it has no such file.
pub fn download(
    id: &str,
    revision: Option<&str>,
    name: &str,
    progress: &dyn Progress,
) -> Result<Option<PathBuf>> {
    let _turn = take_turn(id, name, progress);
    // Given a link whose blob was deleted, hf-hub would find the file unchanged and fetch nothing.
    let link = snapshot(id, revision.unwrap_or("main")).join(name);
    if link.is_symlink() && !link.exists() {
        fs::remove_file(&link).ok();
    }
    let (owner, model) = hf_hub::split_id(id);
    let (sender, events) = mpsc::channel();
    let mut size = None;
    let outcome = std::thread::scope(|scope| {
        let download = scope.spawn(|| {
            let path = HFClientSync::new().and_then(|client| {
                let repo = client.model(owner, model);
                loop {
                    let request = repo.download_file().filename(name).maybe_revision(revision);
                    match request.progress(Bytes(sender.clone())).send() {
                        // Another program, such as transformers, is fetching it.
                        Err(CacheLockTimeout { .. }) => continue,
                        outcome => break outcome,
                    }
                }
            });
            sender.send(None).ok();
            path
        });
        let mut done = None;
        while let Ok(Some((now, total))) = events.recv() {
            let before = done.unwrap_or_else(|| {
                progress.begin(&format!("Downloading {id}/{name}"), total);
                0
            });
            progress.advance(now.saturating_sub(before));
            (done, size) = (Some(now.max(before)), size.or(Some(total)));
        }
        progress.end();
        download.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let advice = match &outcome {
        Err(EntryNotFound { .. }) => return Ok(None),
        Err(AuthRequired { .. } | Forbidden { .. } | RepoNotFound { .. }) => format!(
            "cannot download {id}: it is gated, private or misspelt. Open huggingface.co/{id}, accept its terms if it has any, and set HF_TOKEN to a token of that account; or pass a local .gguf file or checkpoint folder to --model"
        ),
        _ => format!(
            "cannot download {id}; check the connection and the disk, then run the command again"
        ),
    };
    let path = outcome.context(advice)?;
    // hf-hub does not check the status of the reply that it saves, which may be an error page.
    if size.is_some_and(|size| path.metadata().is_ok_and(|file| file.len() != size)) {
        fs::remove_file(fs::canonicalize(&path)?)?;
        fs::remove_file(&path).ok();
        bail!(
            "the hub sent something else for {name} of {id}, as it may when busy; run the command again"
        );
    }
    Ok(Some(path))
}

/// Waits until no other run is downloading this file, since hf-hub would fetch it a second time. If
/// locking fails, it goes ahead: a repeated download is the worst that can happen.
fn take_turn(id: &str, name: &str, progress: &dyn Progress) -> Option<File> {
    let folder = hf_hub::resolve_cache_dir().join(".locks");
    fs::create_dir_all(&folder).ok()?;
    let lock = File::create(folder.join(format!("harness-{}", hash::short(&(id, name))))).ok()?;
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        progress.note(&format!("Waiting for another run to download {id}/{name}."));
        lock.lock().ok()?;
    }
    Some(lock)
}

/// Whether the user has forbidden downloads.
pub fn offline() -> bool {
    let on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].iter().any(|name| std::env::var(name).is_ok_and(on))
}

/// Forwards a download's progress, as bytes done and total bytes.
struct Bytes(mpsc::Sender<Option<(u64, u64)>>);

impl ProgressHandler for Bytes {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let bytes = match event {
            DownloadEvent::Start { total_bytes, .. } => Some((0, *total_bytes)),
            DownloadEvent::Progress { files } => {
                files.first().map(|file| (file.bytes_completed, file.total_bytes))
            }
            DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. } => {
                Some((*bytes_completed, *total_bytes))
            }
            _ => None,
        };
        if bytes.is_some_and(|(_, total)| total > 0) {
            self.0.send(bytes).ok();
        }
    }
}
