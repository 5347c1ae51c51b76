//! Figures from papers, to show beside a leaderboard.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::assets;

const FILE: &str = "results/published.toml";

/// One system's figures in one metric, as its authors gave them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Published {
    pub task: String,
    pub system: String,
    /// The part of the corpus that it was scored on.
    pub split: String,
    pub metric: String,
    /// By subtask.
    pub scores: IndexMap<String, f64>,
    /// Where the figures were published.
    pub source: String,
}

/// The entries of the working folder's file, or else of the built-in one.
pub(super) fn read() -> Result<Vec<Published>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        figures: Vec<Published>,
    }
    let text = assets::read(FILE)?.map(|asset| asset.text).unwrap_or_default();
    Ok(toml::from_str::<File>(&text).context(FILE)?.figures)
}
