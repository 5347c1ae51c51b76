//! Takes out of a multi-label question's answers what they have in common.
//!
//! A model that is sure of the parent label says Yes to each label below it. The parent is taken
//! for granted there, so which label applies shows mostly in how each differs from its siblings.
//! The result has no level of its own, so it is used only where rules then set one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::rule::log_softmax;
use super::{Beliefs, Decoding, Method};
use crate::task::{Kind, Task};

impl Decoding {
    /// Subtracts a share of its siblings' mean log-odds from each label of kind "any" that has a
    /// parent, and whose level this method sets.
    pub(super) fn contrasted<'a>(
        &self,
        task: &Task,
        lang: Option<&str>,
        beliefs: &'a Beliefs,
    ) -> Cow<'a, Beliefs> {
        let mut families: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (at, question) in task.questions.iter().enumerate().filter(|_| self.contrast > 0.0) {
            let label = &task.subtasks[question.subtask].labels[question.labels[0]];
            let levelled = self.method != Method::BaseRates || label.vote_share.of(lang).is_some();
            if levelled && question.kind == Kind::Any && question.given.is_some() {
                families.entry((question.subtask, question.given)).or_default().push(at);
            }
        }
        let mut contrasted = Cow::Borrowed(beliefs);
        for family in families.values().filter(|family| family.len() > 1) {
            let odds = |&at: &usize| Some(beliefs[at].first()? - beliefs[at][1]);
            let Some(odds) = family.iter().map(odds).collect::<Option<Vec<f64>>>() else {
                continue;
            };
            let common = self.contrast * odds.iter().sum::<f64>() / odds.len() as f64;
            for (&at, before) in family.iter().zip(odds) {
                contrasted.to_mut()[at] = log_softmax(&[before - common, 0.0]);
            }
        }
        contrasted
    }
}
