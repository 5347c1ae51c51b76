//! Items and annotators, and the files they come in.

mod columns;
mod drafts;
pub(crate) mod faults;
pub(crate) mod formula;
mod item;
mod items;
pub(crate) mod job;
pub(crate) mod labels;
pub(crate) mod limits;
mod load;
pub(crate) mod official;
mod panel;
mod sample;
mod source;
pub(crate) mod split;
pub(crate) mod submission;
mod summary;
mod table;
mod translations;
mod vote;

pub use item::{Annotator, Dataset, Item};
pub(crate) use item::{language_name, without_links};
pub(crate) use job::{Job, System};
pub use load::ReadOptions;
pub(crate) use load::{Loaded, load, parse};
pub(crate) use summary::Summary;
pub(crate) use table::quiet_decoders;
pub(crate) use translations::{TranslationTable, attach_translations};
