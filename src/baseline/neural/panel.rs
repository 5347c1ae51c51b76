//! The annotator encoder of the NYCU paper (cited in `docs/baselines.md`): one vector for the
//! people who labelled an item.

use std::collections::BTreeSet;

use anyhow::Result;
use candle_core::Tensor;

use super::layers::{Dense, MultiHead};
use super::lengths::{Lengths, select};
use super::params::Params;
use crate::data::{Annotator, Item};

/// The paper's embedding sizes, in the order of [`Annotator::demographics`].
const EMBEDDINGS: [usize; 5] = [4, 4, 8, 4, 8];
const HEADS: usize = 4;

/// For each annotator and demographic, a row index into its embedding table. Row 0 is "unknown".
pub type Panel = Vec<[usize; 5]>;

pub struct PanelEncoder {
    /// By demographic: the values seen in training, sorted, and their embeddings.
    tables: Vec<(Vec<String>, Tensor)>,
    mix: Dense,
    attention: MultiHead,
}

impl PanelEncoder {
    pub const WIDTH: usize = 32;

    pub fn new(params: &mut Params, training: &[&Item]) -> Result<Self> {
        let mut tables = Vec::new();
        for (field, (name, _)) in Annotator::default().demographics().into_iter().enumerate() {
            let annotators = training.iter().flat_map(|item| item.annotators.iter());
            let values: BTreeSet<&str> =
                annotators.filter_map(|one| one.demographics()[field].1).collect();
            let shape = (values.len() + 1, EMBEDDINGS[field]);
            let table = params.drawn(&format!("panel.{name}.weight"), shape, 1.0)?;
            tables.push((values.into_iter().map(str::to_owned).collect(), table));
        }
        let mut dense =
            |name: &str, inputs| Dense::new(params, &format!("panel.{name}"), inputs, Self::WIDTH);
        Ok(Self {
            tables,
            mix: dense("mix", EMBEDDINGS.iter().sum())?,
            attention: MultiHead {
                query: dense("query", Self::WIDTH)?,
                key: dense("key", Self::WIDTH)?,
                value: dense("value", Self::WIDTH)?,
                output: dense("output", Self::WIDTH)?,
                heads: HEADS,
            },
        })
    }

    /// The item's panel as embedding indices. A value that is missing or was not seen in training
    /// is unknown, and an empty panel becomes one unknown annotator.
    pub fn read(&self, item: &Item) -> Panel {
        let rows = |annotator: &Annotator| {
            std::array::from_fn(|field| {
                let find =
                    |value| self.tables[field].0.binary_search_by_key(&value, String::as_str).ok();
                annotator.demographics()[field].1.and_then(find).map_or(0, |at| at + 1)
            })
        };
        let panel: Panel = item.annotators.iter().map(rows).collect();
        if panel.is_empty() { vec![[0; 5]] } else { panel }
    }

    /// A vector of [`Self::WIDTH`] entries for each panel.
    pub fn forward(&self, panels: &[&Panel]) -> Result<Tensor> {
        let embed = |(field, (_, table)): (usize, &(_, Tensor))| {
            select(table, panels.iter().flat_map(|panel| panel.iter().map(|rows| rows[field])))
        };
        let embedded: Vec<Tensor> =
            self.tables.iter().enumerate().map(embed).collect::<Result<_, _>>()?;
        let people = self.mix.forward(&Tensor::cat(&embedded, 1)?)?.relu()?;
        let sizes = Lengths(panels.iter().map(|panel| panel.len()).collect());
        Ok(sizes.mean(&self.attention.forward((&people, &sizes), (&people, &sizes))?)?)
    }
}
