//! Lines predictions up with gold by id.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use indexmap::IndexSet;

use super::{Facts, Form, Labels, Roster, Sheet};
use crate::data::faults::{Faults, counted};
use crate::data::{Categories, Population, vote};
use crate::task::{Kind, Labelling, Slice, Task, Verdict};

/// Groups sheets by system, with at most one sheet per subtask and form in each group. If two files
/// answer the same subtask, systems are told apart by the run number that ends each file's name, as
/// in a submission, or else by file.
pub fn entrants(sheets: Vec<Sheet>) -> BTreeMap<Option<String>, Vec<Sheet>> {
    let ways: [fn(&Path) -> Option<String>; 2] = [|_| None, run_number];
    let separates = |way: &fn(&Path) -> Option<String>| {
        let mut seen = HashSet::new();
        sheets.iter().all(|sheet| seen.insert((way(&sheet.path), sheet.subtask, sheet.form)))
    };
    let way = ways.into_iter().find(separates).unwrap_or(|path| Some(path.display().to_string()));
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for sheet in sheets {
        groups.entry(way(&sheet.path)).or_default().push(sheet);
    }
    groups
}

fn run_number(path: &Path) -> Option<String> {
    let number: u32 = path.file_stem()?.to_str()?.rsplit('_').next()?.parse().ok()?;
    Some(format!("run {number}"))
}

/// The gold that some predictions are to be scored against.
pub struct Pairing<'a> {
    task: &'a Task,
    /// The gold's ids, then those that only the predictions have.
    ids: IndexSet<String>,
    gold_items: usize,
    /// The gold, in the order of `ids`. A subtask without gold has no verdicts.
    gold: Labelling,
}

/// One entrant's predictions, item by item beside the gold.
pub struct Paired<'a> {
    pub gold: Cow<'a, Labelling>,
    pub predicted: Labelling,
    /// The files they came from.
    pub files: Vec<PathBuf>,
    /// What the reader of the scores should know.
    pub notes: Vec<String>,
    /// How many gold items were left out of some score because they have no prediction.
    pub left_out: usize,
    /// Why some sheets could not be scored.
    pub faults: Vec<anyhow::Error>,
}

impl<'a> Pairing<'a> {
    /// Keeps the gold files that share items with `predictions`, and drops the prediction files
    /// that share none with the gold.
    pub fn new(
        mut gold: Labels<'a>,
        predictions: &mut Labels<'_>,
        roster: &mut Roster,
    ) -> Result<Self> {
        let (task, predicted) = (gold.task, ids_of(&predictions.sheets).collect());
        gold.keep(&predicted, roster)?;
        // A run leaves out an item whose text is empty, so no prediction is due for it.
        let excused: HashSet<&str> =
            roster.textless().filter(|id| !predicted.contains(id)).collect();
        drop(predicted);
        if !excused.is_empty() {
            for sheet in &mut gold.sheets {
                sheet.entries.retain(|(id, _)| !excused.contains(id.as_str()));
            }
            let items = counted(excused.len(), "item");
            roster.notes.push(format!("Left out {items} with no text and no prediction."));
        }
        let mut ids = IndexSet::new();
        let add = |ids: &mut IndexSet<String>, sheets: &[Sheet]| {
            for id in ids_of(sheets) {
                if !ids.contains(id) {
                    ids.insert(id.to_owned());
                }
            }
            ids.len()
        };
        let gold_items = add(&mut ids, &gold.sheets);
        for path in predictions.pass_over(|id| ids.contains(id)) {
            let file = path.display();
            roster.notes.push(format!("Passed over {file}, which has none of the gold's items."));
        }
        add(&mut ids, &predictions.sheets);
        let mut labelling = vec![Vec::new(); task.subtasks.len()];
        for sheet in gold.sheets {
            let verdicts = &mut labelling[sheet.subtask];
            verdicts.resize(ids.len(), Verdict::default());
            sheet.merge_into(verdicts, |id| ids.get_index_of(id))?;
        }
        Ok(Self { task, ids, gold_items, gold: labelling })
    }

    /// The slices to score: all items, each language and the groups of the columns in `by`.
    /// A language is the data's, or else the one that the corpus's ids stand for.
    pub fn slices(&self, roster: &Roster, by: &[String]) -> Result<Vec<Slice>> {
        let unknown = Facts::default();
        let ids = || self.ids.iter().take(self.gold_items);
        let facts: Vec<&Facts> = ids().map(|id| roster.facts(id).unwrap_or(&unknown)).collect();
        let mut languages: Vec<_> = facts.iter().map(|facts| facts.lang.as_deref()).collect();
        let corpus = &self.task.corpus;
        if languages.iter().all(Option::is_none) && ids().all(|id| corpus.language(id).is_some()) {
            languages = ids().map(|id| corpus.language(id)).collect();
        }
        let fields = facts.iter().take_while(|_| !by.is_empty()).map(|facts| &facts.fields);
        let panels =
            facts.iter().map(|facts| facts.annotators.as_deref().map_or(&[][..], Vec::as_slice));
        let (categories, panels) = (&Categories::new(fields, by), panels.collect());
        Population { task: self.task, languages, panels, categories, gold: &self.gold }.slices(by)
    }

    /// Lines one entrant's sheets up with the gold. A sheet that lacks a gold item is faulty,
    /// unless `common` asks to score only the items that both sides have.
    pub fn pair(&self, sheets: Vec<Sheet>, common: bool) -> Result<Paired<'_>> {
        let (mut scored, mut predicted) =
            (Cow::Borrowed(&self.gold), vec![Vec::new(); self.gold.len()]);
        let (mut files, mut notes, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let (mut remarks, mut strangers) = (Faults::default(), IndexSet::new());
        let (mut left_out, has_strangers) = (HashSet::new(), self.ids.len() > self.gold_items);
        let forms: HashSet<_> = sheets.iter().map(|one| (one.subtask, one.form)).collect();
        for mut sheet in sheets {
            let (at, form, path) = (sheet.subtask, sheet.form, sheet.path.clone());
            let (subtask, gold) = (&self.task.subtasks[at], &self.gold[at]);
            let (title, name) = (subtask.title(), form.name());
            if gold.is_empty() || (form == Form::Each && !gold.iter().any(|one| form.is_in(one))) {
                notes.push(format!("there is no gold for the {name} predictions of {title}"));
                continue;
            }
            let [hard_gold, soft_gold] =
                Form::BOTH.map(|form| gold.iter().any(|one| form.is_in(one)));
            let alone = !Form::BOTH.iter().all(|&form| forms.contains(&(at, form)));
            let decides = form == Form::Soft && alone && !soft_gold;
            let [over, zero] = ["sum to over 1", "are all 0"]
                .map(|what| format!("weights that {what} in {title}"));
            for (id, verdict) in &mut sheet.entries {
                let single = verdict.soft.as_ref().filter(|_| subtask.kind == Kind::One);
                if has_strangers && self.ids.get_index_of(id) >= Some(self.gold_items) {
                    strangers.insert(id.clone());
                } else if vote::exceeds_one(subtask, verdict) {
                    remarks.add(&over, id);
                } else if single.is_some_and(|soft| soft.iter().all(|weight| *weight == 0.0)) {
                    remarks.add(&zero, id);
                }
                if let Some(weights) = verdict.soft.as_ref().filter(|_| decides) {
                    verdict.hard = Some(vote::likeliest(subtask, weights));
                }
            }
            let verdicts = &mut predicted[at];
            verdicts.resize(self.ids.len(), Verdict::default());
            sheet.merge_into(verdicts, |id| self.ids.get_index_of(id))?;

            // A prediction is required for each item with gold of the same form. If the subtask has
            // no gold of that form, the other form's gold decides which items need one.
            let is_hard = if form == Form::Hard { hard_gold } else { !soft_gold };
            let due = if form == Form::Each {
                form
            } else if is_hard {
                Form::Hard
            } else {
                Form::Soft
            };
            let (mut missing, mut uncovered) = (Faults::default(), false);
            for (item, (own, gold)) in verdicts.iter_mut().zip(gold).enumerate() {
                if form == Form::Each
                    && form.is_in(own)
                    && form.is_in(gold)
                    && own.each.len() != gold.each.len()
                {
                    missing.add(
                        "a different number of annotators than the predictions have",
                        &self.ids[item],
                    );
                    form.take(own);
                }
            }
            for item in (0..self.gold_items).filter(|&item| !form.is_in(&verdicts[item])) {
                if due.is_in(&gold[item]) {
                    missing.add(&format!("no {name} prediction for {title}"), &self.ids[item]);
                }
                let dropped = Form::BOTH.into_iter();
                let dropped = dropped
                    .filter(|&of| of == due || (alone && of == Form::Soft && form != Form::Each));
                if common && form != Form::Soft && Form::Each.is_in(&gold[item]) {
                    left_out.extend((form == Form::Each).then_some(item));
                    Form::Each.take(&mut scored.to_mut()[at][item]);
                }
                for of in dropped.filter(|of| common && of.is_in(&gold[item])) {
                    left_out.insert(item);
                    of.take(&mut scored.to_mut()[at][item]);
                }
                uncovered |= form == Form::Hard && scored[at][item].soft.is_some();
            }
            if let (false, Err(found)) = (common, missing.check()) {
                let advice =
                    "--common scores only the items in common, and --split chooses one split";
                let fault = anyhow!("the gold has {found}; {advice}");
                faults.push(fault.context(format!("cannot score {}", path.display())));
                verdicts.iter_mut().for_each(|verdict| _ = form.take(verdict));
                continue;
            }
            notes.extend(missing.phrases().map(|phrase| format!("left out {phrase}")));
            if decides {
                notes.push(format!("{title} has only hard gold, so the likeliest labels count"));
            } else if uncovered && hard_gold {
                notes.push(format!("{title} has no hard-soft score without labels for tied items"));
            }
            files.push(path);
        }
        files.dedup();
        strangers.iter().for_each(|id| remarks.add("no gold", id));
        notes.extend(remarks.phrases().map(|phrase| format!("the predictions have {phrase}")));
        Ok(Paired { gold: scored, predicted, files, notes, left_out: left_out.len(), faults })
    }
}

fn ids_of(sheets: &[Sheet]) -> impl Iterator<Item = &str> {
    sheets.iter().flat_map(|sheet| &sheet.entries).map(|(id, _)| id.as_str())
}
