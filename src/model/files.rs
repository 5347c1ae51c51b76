//! The files of one model, wherever they are.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::hub;
use crate::progress::Progress;

/// A folder or a hub repository.
#[derive(Clone, Debug)]
pub enum Files {
    Folder(PathBuf),
    /// A repository on the hub. A file that is already downloaded is used without a request.
    Hub {
        /// `owner/name`.
        id: String,
        /// A branch, tag or commit. Without one, the first file that is fetched pins the commit.
        revision: Option<String>,
    },
}

impl Files {
    /// The file's path, after a download if need be.
    pub fn get(&mut self, name: &str, progress: &dyn Progress) -> Result<PathBuf> {
        let (_, path) = self.first(&[name], progress)?.with_context(|| match &*self {
            Self::Folder(folder) => format!("{} has no {name}", folder.display()),
            Self::Hub { id, .. } if hub::offline() => format!("{name} of {id} is not downloaded, and HF_HUB_OFFLINE forbids fetching it; unset that variable"),
            Self::Hub { id, .. } => format!("{id} has no file {name}; check the name at huggingface.co/{id}"),
        })?;
        if let Self::Hub { revision: revision @ None, .. } = self {
            let snapshot = path.ancestors().nth(name.split('/').count());
            *revision = snapshot.and_then(|folder| Some(folder.file_name()?.to_str()?.to_owned()));
        }
        Ok(path)
    }

    /// The first of the names that exists, with its path. A local file wins, to avoid a request.
    pub fn first<'a>(
        &self,
        names: &[&'a str],
        progress: &dyn Progress,
    ) -> Result<Option<(&'a str, PathBuf)>> {
        let here = names.iter().find_map(|&name| Some((name, self.local(name)?)));
        if let (None, Self::Hub { id, revision }, false) = (&here, self, hub::offline()) {
            for &name in names {
                if let Some(path) = hub::download(id, revision.as_deref(), name, progress)? {
                    return Ok(Some((name, path)));
                }
            }
        }
        Ok(here)
    }

    /// The file's path, if it is on this machine.
    pub fn local(&self, name: &str) -> Option<PathBuf> {
        let folder = match self {
            Self::Folder(folder) => folder,
            Self::Hub { id, revision } => &hub::snapshot(id, revision.as_deref().unwrap_or("main")),
        };
        Some(folder.join(name)).filter(|path| path.is_file())
    }
}
