//! Reads the header of a file of labels: finds the columns whose names give no subtask, and tells
//! whether the file is a dataset instead.

use std::slice::from_ref;

use anyhow::{Result, bail};

use crate::data::columns::{ANY_LABEL, Columns, Field, slug};
use crate::data::{faults::quoted, vote};

/// The column names that the organisers and PyEvALL use. A record of EXIST 2023 may have both
/// `hard_label` and `soft_label`.
const OFFICIAL: [&str; 3] = ["value", "hard_label", "soft_label"];
const PREDICTED: [&str; 6] =
    ["label_pred", "prediction", "predictions", "predicted", "predicted_label", "pred"];

#[derive(Default)]
pub struct Header {
    /// The indices of the columns of labels. `rank` says which list has their names: 0 for
    /// `PREDICTED`, 1 for `OFFICIAL`, 2 for `ANY_LABEL` and 3 for none.
    pub values: Vec<usize>,
    rank: usize,
    /// Columns named after labels, each with that label's weight.
    pub weights: Vec<(usize, String)>,
}

impl Header {
    pub fn new(columns: &Columns<'_>, names: &[String]) -> Self {
        let predicted: &[&str] = if columns.predictions { &PREDICTED } else { &[] };
        let found =
            [predicted, &OFFICIAL, &ANY_LABEL].into_iter().map(|all| find(columns, names, all));
        let (values, rank) = found.zip(0..).find(|(at, _)| !at.is_empty()).unwrap_or((vec![], 3));
        let is_label = |name: &str| columns.subtasks.iter().any(|s| vote::label(s, name).is_some());
        let found: Vec<_> = (0..).zip(names.iter().cloned()).filter(|(_, n)| is_label(n)).collect();
        Self { values, rank, weights: if found.len() > 1 { found } else { Vec::new() } }
    }

    /// The indices of all these columns.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.values.iter().copied().chain(self.weights.iter().map(|(at, _)| *at))
    }

    /// Whether the header is a dataset's, in which each column of labels belongs to a subtask. Sets
    /// `certain` if the columns to be read are surely not gold that stands beside the predictions.
    pub fn is_dataset(
        &self,
        columns: &Columns,
        names: &[String],
        certain: &mut bool,
    ) -> Result<bool> {
        let (fields, predictions) = (columns.fields(names), columns.predictions);
        let [named, chosen] = columns.named_labels(names);
        let (values, rank) = (&self.values, self.rank);
        let weights = !self.weights.is_empty();
        // `hard_label` does not count as explicit, since gold has that name too.
        let explicit = rank == 0 || !find(columns, names, &["value"]).is_empty();
        let has = |wanted: fn(&Field) -> bool| fields.iter().any(wanted);
        let is_labels = |field: &Field| matches!(field, Field::Labels(_));
        let labels = has(is_labels);
        *certain |= chosen || explicit || (rank == 3 && !labels);
        // The table that a run writes has `sexism:YES` beside `sexism`, and no other labels.
        let weighed = weights || (rank == 2 && has(|field| matches!(field, Field::Weight(..))));
        if let (false, true, 2..) = (*certain, weighed, rank) {
            let is_labels = |name: &&String| columns.fields(from_ref(name)).iter().any(is_labels);
            let name = quoted(names.iter().find(is_labels).map_or("", String::as_str));
            bail!(
                "beside its weights, {name} could be gold or predictions; take it out, call it `prediction`, or name it with --pred-column"
            );
        }
        let items = has(|field| field.is_text() || matches!(field, Field::Annotator(_)));
        Ok(match rank {
            _ if chosen || explicit => chosen,
            1 => !predictions && (named || (items && fields.contains(&Field::Labels(0)))),
            _ if weights => !predictions,
            _ => named || items || values.len() > 1,
        })
    }
}

/// The columns with one of the `wanted` names, unless a subtask has that name.
fn find(columns: &Columns<'_>, names: &[String], wanted: &[&str]) -> Vec<usize> {
    let is_free = |at: usize| !columns.named_labels(&names[at..=at])[0];
    (0..names.len()).filter(|&at| wanted.contains(&&*slug(&names[at])) && is_free(at)).collect()
}
