//! Which column holds what.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};

use super::faults::{examples, quoted};
use super::fields::below;
use super::formula::restored;
use super::table::{Cell, Seen};
use super::vote;
use crate::Usage;
use crate::task::{Subtask, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Field {
    Id,
    Text,
    /// One of several texts, in the order of the task's `texts`.
    Part(usize),
    Lang,
    Split,
    Translation,
    /// The annotators' id or a demographic, in the order of [`Annotator`](super::Annotator).
    Annotator(usize),
    /// A subtask's votes or labels.
    Labels(usize),
    /// A subtask's hard gold, which overrides the votes.
    Gold(usize),
    /// A subtask's soft gold, which overrides the vote shares.
    Soft(usize),
    /// The weight, or a 1 or 0, of one label. The indices are the subtask's and the label's.
    Weight(usize, usize),
}

impl Field {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Part(_))
    }

    fn holds_labels_of(self, subtask: usize) -> bool {
        matches!(self, Self::Labels(at) | Self::Weight(at, _) if at == subtask)
    }
}

/// Each field's name for `--column`, then its other usual column names, best first. The names for
/// the text all rank equally, since two such columns may well hold different texts.
const USUAL: [(Field, &str); 11] = [
    (Field::Id, "id id_exist tweet_id item_id text_id post_id comment_id doc_id uid"),
    (
        Field::Text,
        "text tweet post comment sentence content message body full_text tweet_text texto",
    ),
    (Field::Lang, "lang language idioma"),
    (Field::Split, "split partition subset"),
    (Field::Translation, "translation translated translated_text text_translated tweet_translated"),
    (
        Field::Annotator(0),
        "annotator annotators annotator_id annotator_ids rater rater_id worker_id",
    ),
    (Field::Annotator(1), "gender gender_annotators gender_annotator annotator_gender"),
    (Field::Annotator(2), "age age_annotators age_annotator annotator_age"),
    (
        Field::Annotator(3),
        "ethnicity ethnicities_annotators ethnicity_annotators annotator_ethnicity",
    ),
    (
        Field::Annotator(4),
        "education study_levels_annotators study_level_annotators study_level annotator_education",
    ),
    (Field::Annotator(5), "country countries_annotators country_annotators annotator_country"),
];

/// Names for a column of labels that do not say which subtask it holds. They rank equally, and in a
/// dataset they stand for the first subtask.
pub const ANY_LABEL: [&str; 6] = ["label", "labels", "votes", "vote", "gold", "class"];

/// A column of this name holds votes only beside a column of annotators. Otherwise it could hold
/// anything.
const ANNOTATIONS: &str = "annotations";

/// A name in lower case with `_` for punctuation, so that `Tweet ID` is `tweet_id`.
pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The name of the annotator attribute that a column of this name holds.
pub fn attribute(name: &str) -> String {
    let name = slug(name);
    let usual = USUAL.iter().find(|(_, names)| names.split(' ').any(|usual| usual == name));
    match usual {
        Some((Field::Annotator(0), _)) => "id".to_owned(),
        Some((Field::Annotator(_), names)) => names.split(' ').take(1).collect(),
        _ => {
            let is_own =
                |word: &&str| !["annotator", "annotators", "rater", "raters"].contains(word);
            Vec::from_iter(name.split('_').filter(is_own)).join("_")
        }
    }
}

/// Whether a column's name says that it counts something, as `number of annotators` does.
pub fn is_count(name: &str) -> bool {
    slug(name).split('_').any(|word| ["number", "num", "n", "count", "total"].contains(&word))
}

/// The column names that are understood, each with its field and rank. Where several columns could
/// hold a field, the lowest rank wins.
pub struct Columns<'a> {
    pub subtasks: &'a [Subtask],
    /// The names of an item's texts, if it has several.
    texts: &'a [String],
    /// Annotators' further attributes, each with the path to its values. The user's come first.
    pub attributes: Vec<(String, &'a str)>,
    chosen_attributes: usize,
    /// Whether the table holds predictions, in which case it may also have columns of gold.
    pub predictions: bool,
    known: HashMap<String, (Field, usize)>,
    /// The user's pairs of field and column, which take the lowest ranks.
    mapping: Vec<&'a (String, String)>,
    /// Ranks below this one belong to names that the user or the task file gave.
    declared: usize,
    fields: Vec<(Field, String)>,
}

/// The role of each column in one header.
#[derive(Debug, Default)]
pub struct Layout {
    /// Each field's columns, as (annotator's number, index): one column, or one for each numbered
    /// annotator.
    fields: BTreeMap<Field, Vec<(Option<usize>, usize)>>,
    /// The numbers of the annotators who have columns of their own, in order.
    pub seats: Vec<usize>,
    /// Whether the demographics could be the author's, since no column name mentions annotators.
    pub doubtful: bool,
    /// Whether the annotators' column has a plural name, so that `A,B` is two of them.
    pub plural: bool,
    /// The fields whose column the user chose.
    pub chosen: Vec<Field>,
}

/// A column that could hold a field. Candidates sort by field, with the lowest rank first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    field: Field,
    rank: usize,
    number: Option<usize>,
    at: usize,
}

impl<'a> Columns<'a> {
    /// `mapping` pairs a field's or subtask's name with a column's.
    pub fn new(
        task: Option<&'a Task>,
        mapping: &'a [(String, String)],
        predictions: bool,
    ) -> Result<Self> {
        let subtasks = task.map_or(&[][..], |task| &task.subtasks);
        let texts = task.map_or(&[][..], |task| &task.texts);
        let further = |field: &str, column: &'a String| {
            Some((slug(field.strip_prefix("annotator.")?), column.as_str()))
        };
        let mut attributes = Vec::from_iter(mapping.iter().filter_map(|(f, c)| further(f, c)));
        let chosen_attributes = attributes.len();
        let mapping = Vec::from_iter(mapping.iter().filter(|(f, c)| further(f, c).is_none()));
        let usual =
            USUAL.iter().flat_map(|(field, names)| names.split(' ').map(|name| (*field, name)));
        let mut fields: Vec<_> =
            usual.clone().map(|(field, name)| (field, name.to_owned())).collect();
        fields.dedup_by_key(|(field, _)| *field);
        for (at, name) in subtasks.iter().map(|subtask| &subtask.name).enumerate() {
            fields.push((Field::Labels(at), name.clone()));
            fields.push((Field::Labels(at), format!("{name}.votes")));
            fields.push((Field::Gold(at), format!("{name}.gold")));
            fields.push((Field::Soft(at), format!("{name}.soft")));
        }
        fields.extend(texts.iter().enumerate().map(|(at, name)| (Field::Part(at), name.clone())));
        let resolve = |field: &String, column: &'a String| {
            let found = fields.iter().rev().find(|(_, name)| slug(name) == slug(field));
            let names = || examples(fields.iter().map(|(_, name)| name), usize::MAX);
            let fault = || format!("{} is not a field; the fields are {}", quoted(field), names());
            found.map(|(field, _)| (*field, column.as_str())).ok_or_else(fault)
        };
        let mut names: Vec<(Field, &str)> = Vec::new();
        for (field, column) in mapping.iter().copied() {
            let new = resolve(field, column).map_err(Usage)?;
            if names.iter().any(|old| old.0 == new.0 || slug(old.1) == slug(new.1)) {
                bail!(Usage(format!("{field}={column} repeats a field or a column")));
            }
            names.push(new);
        }
        for (field, column) in task.iter().flat_map(|task| &task.columns) {
            if let Some(new) = further(field, column) {
                let is_new = attributes.iter().all(|(name, _)| *name != new.0);
                attributes.extend(is_new.then_some(new));
                continue;
            }
            let new = resolve(field, column);
            names.push(new.map_err(|error| anyhow!("in the task's [columns]: {error}"))?);
        }
        for (at, subtask) in subtasks.iter().enumerate() {
            let own = subtask.columns.iter().chain([&subtask.name]);
            names.extend(own.map(|name| (Field::Labels(at), name.as_str())));
        }
        names.extend(texts.iter().enumerate().map(|(at, name)| (Field::Part(at), name.as_str())));
        let declared = names.len();
        names.extend(usual.chain(ANY_LABEL.map(|name| (Field::Labels(0), name))));
        names.push((Field::Labels(0), ANNOTATIONS));
        names.push((if predictions { Field::Labels(0) } else { Field::Gold(0) }, "hard_label"));
        names.extend((!predictions).then_some((Field::Soft(0), "soft_label")));

        let mut known = HashMap::new();
        for (rank, (field, name)) in names.into_iter().enumerate() {
            let alike = field == Field::Text || ANY_LABEL.contains(&name);
            let rank = if alike { rank.min(declared) } else { rank };
            known.entry(slug(name)).or_insert((field, rank));
        }
        Ok(Self {
            subtasks,
            texts,
            attributes,
            chosen_attributes,
            predictions,
            known,
            mapping,
            declared,
            fields,
        })
    }

    /// The field's name, as the flag takes it.
    pub fn name(&self, field: Field) -> &str {
        let field = if let Field::Weight(at, _) = field { Field::Labels(at) } else { field };
        self.fields.iter().find(|(known, _)| *known == field).map_or("", |(_, name)| name)
    }

    /// A row's text and, if it is made of several, the offsets of the line breaks that join them.
    /// Several texts come from a column each, or from one object.
    pub fn text(&self, layout: &Layout, cells: &[Cell]) -> Result<(String, Vec<usize>)> {
        let whole = layout.cell(Field::Text, cells);
        if self.texts.is_empty() {
            let advice =
                "if an item has several texts, list their names in `texts` in the task file";
            return Ok((
                whole.text().map_err(|fault| anyhow!("{fault}; {advice}"))?.into(),
                Vec::new(),
            ));
        }
        let object = whole.clone().structured().unwrap_or_else(|_| whole.clone());
        let (mut text, mut breaks) = (String::new(), Vec::new());
        for (at, name) in self.texts.iter().enumerate() {
            let part = match &object {
                _ if whole.is_blank() => Some(layout.cell(Field::Part(at), cells)),
                Cell::Map(parts) => {
                    parts.iter().find(|(key, _)| slug(key) == slug(name)).map(|p| &p.1)
                }
                _ => None,
            };
            let advice = format!("name its column with {} {name}=NAME", self.flag());
            text += &part.ok_or_else(|| anyhow!("its text has no {name}; {advice}"))?.text()?;
            breaks.push(text.len());
            text.push('\n');
        }
        text.truncate(breaks.pop().unwrap_or(0));
        Ok(if text.trim().is_empty() { Default::default() } else { (text, breaks) })
    }

    /// The flag that chooses a column.
    pub fn flag(&self) -> &'static str {
        if self.predictions { "--pred-column" } else { "--column" }
    }

    /// Whether the user said that this subtask's column holds votes.
    pub fn says_votes(&self, subtask: usize) -> bool {
        let name = || format!("{}.votes", self.subtasks[subtask].name);
        self.mapping.iter().any(|(field, _)| slug(field) == slug(&name()))
    }

    /// The field of each name that is understood.
    pub fn fields(&self, names: &[String]) -> Vec<Field> {
        self.candidates(names).into_iter().map(|candidate| candidate.field).collect()
    }

    /// Whether some column of labels has a name from the task file or the user, and whether one has
    /// a name from the user.
    pub fn named_labels(&self, names: &[String]) -> [bool; 2] {
        let labels = self.candidates(names).into_iter().filter(|c| c.field >= Field::Labels(0));
        let best = labels.map(|candidate| candidate.rank).min().unwrap_or(usize::MAX);
        [best < self.declared, best < self.mapping.len()]
    }

    /// Gives each column its role. Without `labels`, it looks only for what identifies an item.
    pub fn layout(&self, names: &[String], labels: bool) -> Result<Layout> {
        let mut candidates = self.candidates(names);
        let parts = BTreeSet::from_iter(candidates.iter().map(|candidate| candidate.field));
        let lacking =
            Vec::from_iter((0..self.texts.len()).filter(|&at| !parts.contains(&Field::Part(at))));
        if let Some(&at) = lacking.first().filter(|_| lacking.len() < self.texts.len()) {
            let (name, flag) = (&self.texts[at], self.flag());
            bail!("it has no column for the {name}; name it with {flag} {name}=NAME");
        }
        // If each of the task's texts has its own column, one named `text` has no special role.
        let has_parts = lacking.len() < self.texts.len();
        candidates.retain(|candidate| !has_parts || candidate.field != Field::Text);
        let voters = candidates.iter().any(|candidate| candidate.field == Field::Annotator(0));
        candidates
            .retain(|c| voters || c.rank < self.declared || slug(&names[c.at]) != ANNOTATIONS);
        candidates.retain(|candidate| labels || candidate.field < Field::Annotator(0));
        for subtask in (0..self.subtasks.len()).filter(|_| labels) {
            self.add_weights(subtask, names, &mut candidates)?;
        }
        candidates.sort();
        let chosen = |candidate: &Candidate| candidate.rank < self.mapping.len();
        let rivals = || candidates.chunk_by(|a, b| a.field == b.field);
        // If the user chose a column of predictions over one named after the subtask, that one is
        // gold. So the other subtasks' columns are taken for gold too, and are not read.
        let is_labels = |best: &Candidate| matches!(best.field, Field::Labels(_));
        let beside_gold = self.predictions
            && rivals().any(|all| is_labels(&all[0]) && chosen(&all[0]) && !all.iter().all(chosen));
        let mut layout = Layout { doubtful: true, ..Layout::default() };
        for all in rivals().filter(|all| !beside_gold || !is_labels(&all[0]) || chosen(&all[0])) {
            let (best, name) = (&all[0], slug(&names[all[0].at]));
            let winners = &all[..all.partition_point(|other| other.rank == best.rank)];
            if let Some(pair) = winners.windows(2).find(|pair| pair[0].number == pair[1].number) {
                let [a, b] = [0, 1].map(|at| quoted(&names[pair[at].at]));
                let (field, flag) = (self.name(best.field), self.flag());
                bail!("both {a} and {b} could hold the {field}; choose with {flag} {field}=NAME");
            }
            // Beside numbered columns for each annotator, an unnumbered one is a summary: skip it.
            let winners = &winners[usize::from(winners.len() > 1 && best.number.is_none())..];
            layout.fields.insert(best.field, winners.iter().map(|c| (c.number, c.at)).collect());
            layout.chosen.extend(chosen(best).then_some(best.field));
            if let Field::Annotator(kind) = best.field {
                layout.doubtful &= kind > 0 && best.rank >= self.declared;
                layout.doubtful &= !name.contains("annotator");
                layout.plural |= kind == 0 && name.ends_with('s');
            }
        }
        // Without another column of labels, `hard_label` is read as the column of labels.
        let has_labels = candidates.iter().any(|candidate| candidate.field.holds_labels_of(0));
        if !has_labels && !layout.chosen.contains(&Field::Gold(0)) {
            let columns = layout.fields.remove(&Field::Gold(0));
            layout.fields.extend(columns.map(|columns| (Field::Labels(0), columns)));
        }
        let numbers = layout.fields.values().flatten().filter_map(|(number, _)| *number);
        layout.seats = numbers.collect::<BTreeSet<_>>().into_iter().collect();
        Ok(layout)
    }

    /// If a subtask has no column of its own, takes columns named after its labels as weights.
    fn add_weights(&self, index: usize, names: &[String], all: &mut Vec<Candidate>) -> Result<()> {
        if all.iter().any(|candidate| candidate.field.holds_labels_of(index)) {
            return Ok(());
        }
        let (subtask, rank) = (&self.subtasks[index], usize::MAX);
        let ranks: HashMap<_, _> =
            all.iter().map(|candidate| (candidate.at, candidate.rank)).collect();
        let label = |at: usize| {
            let name = names[at].strip_prefix(&format!("{}_", subtask.name)).unwrap_or(&names[at]);
            let is_free = ranks.get(&at).is_none_or(|other| *other == rank);
            Some((vote::label(subtask, name).filter(|_| is_free)?, at))
        };
        let found: Vec<_> = (0..names.len()).filter_map(label).collect();
        let own = found.iter().filter(|(label, _)| *label < subtask.own).count();
        for (label, at) in found.into_iter().filter(|_| own >= subtask.own.min(2)) {
            if label < subtask.own && ranks.contains_key(&at) {
                bail!("{} is a label of two subtasks; call it `SUBTASK:LABEL`", quoted(&names[at]));
            }
            all.push(Candidate { field: Field::Weight(index, label), rank, number: None, at });
        }
        Ok(())
    }

    /// Fails if a column that the user named is not among `seen`.
    pub fn check_chosen(&self, seen: &[String]) -> Result<()> {
        let candidates = self.candidates(seen);
        for (rank, (_, column)) in self.mapping.iter().enumerate() {
            let (name, found) = (quoted(column), candidates.iter().any(|one| one.rank == rank));
            ensure!(found, "{} finds no column {name}, only {}", self.flag(), examples(seen, 20));
        }
        for (_, path) in &self.attributes[..self.chosen_attributes] {
            let (name, found) = (quoted(path), seen.iter().any(|one| below(one, path).is_some()));
            ensure!(found, "{} finds no column {name}, only {}", self.flag(), examples(seen, 20));
        }
        Ok(())
    }

    /// Says which columns were not read but mostly hold labels, and which flag would read each.
    pub fn unread_labels(&self, seen: &Seen) -> Vec<String> {
        let (resembled, flag) = (vote::resembled(self.subtasks), self.flag());
        let verb = if self.predictions { "scored" } else { "read" };
        let note = |(name, cells): (&String, &Vec<Cell>)| {
            let (subtask, shown) = (&resembled(cells)?.name, quoted(name));
            let escaped = name.escape_debug().to_string();
            let name = if name.contains(' ') { format!("{name:?}") } else { escaped };
            let remedy = format!("{flag} {subtask}={name} reads it");
            Some(format!("{shown} is not {verb} but holds labels; {remedy}"))
        };
        seen.iter().filter(|(name, _)| !is_count(name)).filter_map(note).collect()
    }

    fn candidates(&self, names: &[String]) -> Vec<Candidate> {
        let slugs: Vec<String> = names.iter().map(|name| slug(name)).collect();
        // `labels_task1_2` could be subtask 1.2 of EXIST 2025, or the second annotator's vote in
        // task 1 of 2023. The number after a stem is read as an annotator's if the user chose the
        // stem, or if some column with that stem has no other meaning.
        let mut stems = HashSet::new();
        let mut taken = HashSet::new();
        for second_pass in [false, true] {
            for (name, _) in slugs.iter().zip(names).filter(|(_, raw)| self.weight(raw).is_none()) {
                let Some((stem, _, field, rank)) = self.numbered(name) else { continue };
                let counts = self.known.get(name).is_none_or(|(other, own)| {
                    rank < self.mapping.len().min(*own) || (second_pass && taken.contains(other))
                });
                if counts {
                    stems.insert(stem);
                    taken.insert(field);
                }
            }
        }
        let candidate = |(at, name): (usize, &String)| {
            let (field, rank, number) = match (self.weight(&names[at]), self.numbered(name)) {
                (Some(field), _) => (field, self.mapping.len(), None),
                (_, Some((stem, n, field, rank))) if stems.contains(stem) => (field, rank, Some(n)),
                _ => self.known.get(name).map(|&(field, rank)| (field, rank, None))?,
            };
            Some(Candidate { field, rank, number, at })
        };
        slugs.iter().enumerate().filter_map(candidate).collect()
    }

    /// The field of a name such as `sexism:YES`, which is how a run's table names its weights.
    fn weight(&self, name: &str) -> Option<Field> {
        self.subtasks.iter().enumerate().find_map(|(at, subtask)| {
            let label = restored(name).strip_prefix(&subtask.name)?.strip_prefix(':')?;
            Some(Field::Weight(at, vote::label(subtask, label)?))
        })
    }

    /// Splits a name such as `gender_3` into its stem and number, with the stem's field and rank,
    /// if each annotator has a value of that field.
    fn numbered<'n>(&self, name: &'n str) -> Option<(&'n str, usize, Field, usize)> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let (number, stem) = (&name[stem.len()..], stem.trim_end_matches('_'));
        let &(field, rank) = self.known.get(stem)?;
        let personal = matches!(field, Field::Annotator(_) | Field::Labels(_));
        personal.then_some((stem, number.parse().ok()?, field, rank))
    }
}

impl Layout {
    /// Whether some column holds the items' texts.
    pub fn has_text(&self) -> bool {
        self.fields.keys().any(|field| field.is_text())
    }

    /// The index of the field's only column.
    pub fn column(&self, field: Field) -> Option<usize> {
        match self.columns(field) {
            [(None, at)] => Some(*at),
            _ => None,
        }
    }

    /// The cell in the field's only column, which is empty if there is none.
    pub fn cell<'c>(&self, field: Field, cells: &'c [Cell]) -> &'c Cell {
        self.column(field).map_or(&Cell::Empty, |at| &cells[at])
    }

    /// The annotator's number, if any, and the index of each of the field's columns.
    pub fn columns(&self, field: Field) -> &[(Option<usize>, usize)] {
        self.fields.get(&field).map_or(&[], Vec::as_slice)
    }

    /// The label and the index of each of a subtask's columns of weights.
    pub fn weights(&self, subtask: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let all = self.fields.range(Field::Weight(subtask, 0)..Field::Weight(subtask + 1, 0));
        all.filter_map(|(field, columns)| match field {
            Field::Weight(_, label) => Some((*label, columns[0].1)),
            _ => None,
        })
    }

    /// The field and index of each column that is read.
    pub fn roles(&self) -> impl Iterator<Item = (Field, usize)> {
        self.fields.iter().flat_map(|(field, columns)| columns.iter().map(|&(_, at)| (*field, at)))
    }
}

/// A value in lower case and in one Unicode form, so that its spellings are equal.
pub fn folded(value: &str) -> String {
    icu_normalizer::ComposingNormalizerBorrowed::new_nfkc().normalize(value).to_lowercase()
}
