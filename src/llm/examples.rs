//! Picks training examples to show in a prompt.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::Usage;
use crate::data::{Item, Job};
use crate::prompt::{Example, Settings};

/// Characters per n-gram in the similarity.
const GRAM: usize = 4;

type Gram = [char; GRAM];

/// An inverted index: for each n-gram, its squared IDF and the examples that contain it, with their
/// inverse L2 norms.
type Index = FxHashMap<Gram, (f32, Vec<(u32, f32)>)>;

/// The examples that a prompt may show.
pub struct Examples<'a> {
    shots: usize,
    /// Those with a hard label in the first subtask, in a seeded order whose labels take turns.
    /// Each comes with its wording.
    pool: Vec<(&'a Item, String)>,
    /// Only for `nearest`.
    index: Option<Index>,
    /// Only for `history`.
    histories: Histories<'a>,
}

/// By annotator's id, the training items that they labelled.
type Histories<'a> = FxHashMap<&'a str, Vec<Example<'a>>>;

impl<'a> Examples<'a> {
    pub fn new(job: &Job<'a>, settings: &Settings) -> Result<Self> {
        let shots = settings.shots;
        if shots == 0 {
            return Ok(Self {
                shots,
                pool: Vec::new(),
                index: None,
                histories: Histories::default(),
            });
        }
        let advice = format!("the prompt shows {shots} examples; pass labelled data in --train");
        ensure!(!job.train.is_empty(), Usage(advice));
        let mut by_label: BTreeMap<_, Vec<&Item>> = BTreeMap::new();
        for item in job.train {
            if let Some(label) = &item.gold[0].hard {
                by_label.entry(label).or_default().push(item);
            }
        }
        let mut ranked = Vec::new();
        for mut items in by_label.into_values() {
            // Equal texts are told apart by the rest of what a prompt can show, not by their rows.
            items.sort_by_cached_key(|&item| {
                let gold = item.gold.iter().map(|verdict| &verdict.hard).collect::<Vec<_>>();
                // Those that show an answer to every subtask come first.
                (
                    gold.contains(&&None),
                    draw(job, item),
                    gold,
                    &item.lang,
                    &item.translation,
                    &item.annotators,
                )
            });
            ranked.extend(items.into_iter().enumerate());
        }
        ranked.sort_by_key(|(turn, _)| *turn);
        let pool: Vec<_> = ranked.into_iter().map(|(_, item)| (item, item.wording())).collect();
        ensure!(
            pool.len() >= shots,
            "the prompt shows {shots} examples, but --train has {} with a label",
            pool.len()
        );
        let histories =
            if settings.history { histories(job, shots)? } else { Histories::default() };
        if !settings.history {
            note_uncovered(job, &pool[..if settings.nearest { pool.len() } else { shots }]);
        }
        Ok(Self { shots, index: settings.nearest.then(|| index(&pool)), pool, histories })
    }

    /// The history of the annotator at this place in the item's panel, if they have one.
    pub fn own(&self, item: &Item, seat: usize) -> Option<&[Example<'a>]> {
        Some(self.histories.get(item.annotators[seat].id.as_deref()?)?)
    }

    /// The examples that all of an item's personas share.
    pub fn shared(&self, item: &Item) -> Vec<Example<'a>> {
        self.pick(item).into_iter().map(|item| Example { item, seat: None }).collect()
    }

    /// Never one with the item's wording. The most similar comes last.
    fn pick(&self, item: &Item) -> Vec<&'a Item> {
        let wording = LazyCell::new(|| item.wording());
        let other = |at: usize| (self.pool[at].1 != *wording).then_some(self.pool[at].0);
        let Some(index) = &self.index else {
            return (0..self.pool.len()).filter_map(other).take(self.shots).collect();
        };
        let mut scores = vec![0.0; self.pool.len()];
        for (weight, examples) in grams(&item.text).iter().filter_map(|gram| index.get(gram)) {
            examples.iter().for_each(|&(at, scale)| scores[at as usize] += weight * scale);
        }
        let mut order = Vec::from_iter(0..self.pool.len());
        order.sort_by(|&a, &b| f32::total_cmp(&scores[b], &scores[a]));
        let nearest: Vec<&Item> = order.into_iter().filter_map(other).take(self.shots).collect();
        nearest.into_iter().rev().collect()
    }
}

/// Up to `shots` of each annotator's votes. They are a random sample, and so show how often that
/// person uses each label. They are the same for every item, which makes them a shared prefix.
fn histories<'a>(job: &Job<'a>, shots: usize) -> Result<Histories<'a>> {
    let mut items = Vec::from_iter(job.train);
    items.sort_by_cached_key(|&item| (draw(job, item), &item.annotators, &item.votes));
    let mut histories = Histories::default();
    for item in items {
        for (seat, who) in item.annotators.iter().enumerate() {
            let example = Example { item, seat: Some(seat) };
            if let Some(id) = who.id.as_deref().filter(|_| example.labels(0).is_some()) {
                let own = histories.entry(id).or_default();
                own.extend((own.len() < shots).then_some(example));
            }
        }
    }
    let advice = "`history` needs votes in --train, with their annotators' ids";
    ensure!(!histories.is_empty(), Usage(advice.into()));
    let ids = job.items.iter().flat_map(|item| item.annotators.iter().map(|who| who.id.as_deref()));
    let (ids, known) = (BTreeSet::from_iter(ids), |id: &str| histories.contains_key(id));
    let new = ids.iter().filter(|id| !id.is_some_and(known)).count();
    if new > 0 {
        let all = ids.len();
        job.progress.note(&format!(
            "{new} of {all} annotators have no history in --train, and get shared examples."
        ));
    }
    Ok(histories)
}

/// An item's place in the seeded order.
fn draw(job: &Job<'_>, item: &Item) -> [u8; 32] {
    blake3::hash(format!("{} {}", job.seed, item.text).as_bytes()).into()
}

/// Names the labels that none of the examples has.
fn note_uncovered(job: &Job<'_>, shown: &[(&Item, String)]) {
    let mut uncovered = Vec::new();
    for (index, subtask) in job.task.subtasks.iter().enumerate() {
        let golds = shown.iter().filter_map(|(item, _)| item.gold[index].hard.as_ref());
        let covered: BTreeSet<usize> = golds.flatten().copied().collect();
        let missing = (0..subtask.own).filter(|label| !covered.contains(label));
        uncovered.extend(missing.map(|label| subtask.labels[label].name.as_str()));
    }
    if !uncovered.is_empty() {
        let labels = uncovered.join(", ");
        job.progress.note(&format!(
            "No example shows these labels: {labels}. More `shots` or another --seed may."
        ));
    }
}

/// The index for the cosine between sets of n-grams, each weighted by its IDF.
fn index(pool: &[(&Item, String)]) -> Index {
    let texts: Vec<Vec<Gram>> = pool.iter().map(|(item, _)| grams(&item.text)).collect();
    let mut counts: FxHashMap<Gram, f32> = FxHashMap::default();
    texts.iter().flatten().for_each(|gram| *counts.entry(*gram).or_default() += 1.0);
    let weight = |gram: &Gram| (1.0 + (pool.len() as f32 / counts[gram]).ln()).powi(2);
    let mut index: Index = FxHashMap::default();
    for (at, text) in (0..).zip(&texts) {
        let scale = text.iter().map(weight).sum::<f32>().sqrt().recip();
        text.iter().for_each(|gram| {
            index.entry(*gram).or_insert_with(|| (weight(gram), Vec::new())).1.push((at, scale))
        });
    }
    index
}

fn grams(text: &str) -> Vec<Gram> {
    let letters: Vec<char> = format!(" {} ", text.to_lowercase()).chars().collect();
    let grams = letters.windows(GRAM).filter_map(|gram| gram.try_into().ok());
    Vec::from_iter(BTreeSet::<Gram>::from_iter(grams))
}
