//! Ranks local LLMs, prompts and trained baselines on text that annotators disagree about.
//!
//! [`Options`](run::Options) are checked once, and a [`Runner`](run::Runner) then does what
//! `harness run` does: it reads, translates, labels, scores and saves.
//!
//! ```
//! use harness::progress::Silent;
//! use harness::run::{Options, Runner, Sources};
//!
//! # let (root, scratch) = (env!("CARGO_MANIFEST_DIR"), tempfile::tempdir()?);
//! # std::env::set_current_dir(&scratch)?;
//! # unsafe { std::env::set_var("HARNESS_CACHE", "cache") };
//! # std::fs::copy(format!("{root}/sample/invented.json"), "EXIST2025_dev.json")?;
//! # let tiny = format!("['smollm2-1.7b']\npath = '{root}/tests/fixtures/llm/qwen2'");
//! # std::fs::write("models.toml", tiny)?;
//! let sources = Sources { data: Some("EXIST2025_dev.json".into()), ..Sources::default() };
//! let request = Options { model: "smollm2-1.7b".into(), sources, ..Options::default() }.resolve()?;
//! let run = Runner::new(&Silent).run(&request)?;
//! let icm = run.record.metrics.get("sexism", "all").and_then(|scores| scores.icm);
//! # assert!(icm.is_some() && std::path::Path::new("results").join(run.name).is_dir());
//! # anyhow::Ok(())
//! ```

// Much of the crate serves only the command line.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod assets;
mod baseline;
#[cfg(feature = "cli")]
pub mod cli;
pub mod data;
mod decide;
mod disk;
pub mod engine;
mod error;
mod evidence;
mod hash;
#[cfg(test)]
#[path = "../tests/inner/mod.rs"]
mod inner;
mod llm;
pub mod metrics;
pub mod model;
pub mod progress;
pub mod prompt;
mod rank;
#[cfg(feature = "cli")]
mod report;
pub mod run;
mod store;
pub mod task;

use Error::Usage;
pub use error::{Cause, Error, Result};

/// Systems turn items into evidence. Implement [`System`](system::System) to score your own.
pub mod system {
    pub use crate::data::job::{Job, System};
    pub use crate::evidence::{
        Assessment, Continuations, Makeup, Provenance, Reading, Stats, Supervision, View,
    };
    pub use crate::llm::ZeroShot;
}
