//! Reads and checks a task file.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::corpus::CorpusEntry;
use super::{GoldRule, Kind, Label, Lists, Metric, Question, Rate, Subtask, Task};

/// The limit on a task's labels, far above any taxonomy that people annotate with.
const MAX_LABELS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskFile {
    name: String,
    item: Option<String>,
    topic: Option<String>,
    #[serde(default)]
    texts: Vec<String>,
    #[serde(default)]
    metrics: Vec<String>,
    #[serde(default)]
    annotator_prefix: String,
    submission: Option<Lists>,
    #[serde(default)]
    corpus: CorpusEntry,
    #[serde(default)]
    columns: BTreeMap<String, String>,
    subtasks: Vec<SubtaskEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SubtaskEntry {
    name: String,
    number: Option<String>,
    under: Option<String>,
    #[serde(default)]
    kind: Kind,
    #[serde(default)]
    ordered: bool,
    question: Option<String>,
    #[serde(default)]
    columns: Vec<String>,
    gold: Option<GoldRule>,
    agreement: Option<f64>,
    minority: Option<String>,
    labels: Vec<LabelEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LabelEntry {
    name: String,
    parent: Option<String>,
    word: Option<String>,
    description: Option<String>,
    #[serde(default)]
    aliases: Vec<String>,
    #[serde(default)]
    votes: Vec<String>,
    vote_share: Option<RateEntry>,
    hard_share: Option<RateEntry>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a share, or a table of shares by language")]
enum RateEntry {
    Overall(f64),
    ByLanguage(BTreeMap<String, f64>),
}

impl Task {
    /// Parses the text of a task file.
    pub(crate) fn parse(source: &str) -> Result<Self> {
        let file: TaskFile = toml::from_str(source)?;
        ensure!(!file.subtasks.is_empty(), "a task needs at least one [[subtasks]] entry");
        let labels: usize = file.subtasks.iter().map(|entry| entry.labels.len()).sum();
        ensure!(labels <= MAX_LABELS, "{labels} labels are more than the limit of {MAX_LABELS}");
        let mut subtasks = Vec::new();
        for entry in file.subtasks {
            let name = entry.name.clone();
            subtasks.push(entry.resolve(&subtasks).with_context(|| format!("subtask `{name}`"))?);
        }
        for key in &file.metrics {
            let metric = key.parse().and_then(|one: Metric| one.check(&subtasks).and(Ok(one)));
            let metric = metric.map_err(|fault| anyhow!("in `metrics`: {fault}"))?;
            let scored = subtasks.iter_mut().filter(|subtask| metric.applies(subtask));
            scored.for_each(|subtask| subtask.metrics.push(metric.clone()));
        }
        let distinct: HashSet<String> = file.texts.iter().map(|name| name.to_lowercase()).collect();
        ensure!(distinct.len() == file.texts.len(), "`texts` lists a name twice");
        ensure!(distinct.len() != 1, "`texts` is for two or more; name one as `text` in [columns]");
        if let Some(Lists { names, .. }) = &file.submission {
            let plain = |name: &String| name.chars().all(|c| c.is_alphanumeric() || c == '-');
            let fits = subtasks.len() == 1 && !names.is_empty() && names.iter().all(plain);
            ensure!(
                fits,
                "[submission] needs one subtask, and `names` of letters, digits and hyphens"
            );
        }
        let questions = Question::all(&subtasks);
        for question in &questions {
            question.check_rates(&subtasks[question.subtask])?;
        }
        // The hash leaves out the keys on reading and scoring files, since they change no answer.
        let mut meaning: toml::Table = toml::from_str(source)?;
        meaning.retain(|key, _| {
            !["corpus", "columns", "metrics", "annotator_prefix", "submission"].contains(&key)
        });
        Ok(Self {
            hash: crate::hash::short(&meaning),
            item: file.item.unwrap_or_else(|| "text".to_owned()),
            topic: file.topic.unwrap_or_else(|| file.name.clone()),
            name: file.name,
            corpus: file.corpus.resolve().context("in [corpus]")?,
            texts: file.texts,
            columns: file.columns,
            annotator_prefix: file.annotator_prefix,
            submission: file.submission,
            subtasks,
            questions,
            source: source.to_owned(),
        })
    }
}

impl SubtaskEntry {
    fn resolve(self, earlier: &[Subtask]) -> Result<Subtask> {
        ensure!(earlier.iter().all(|other| other.name != self.name), "the name is used twice");
        let parent = self.under.as_ref().map(|name| {
            let found = earlier.iter().position(|other| other.name == *name);
            found.with_context(|| format!("`under` must name an earlier subtask, not `{name}`"))
        });
        let parent = parent.transpose()?;
        let above = parent.map(|index| &earlier[index]);
        ensure!(
            above.is_none_or(|above| above.kind == Kind::One),
            "`under` must name a subtask of kind \"one\""
        );
        let labels = self.labels.into_iter().map(|entry| entry.resolve(above));
        let mut labels = labels.collect::<Result<Vec<_>>>()?;
        let own = labels.len();
        let least = if parent.is_none() && self.kind == Kind::One { 2 } else { 1 };
        ensure!(own >= least, "it needs at least {least} labels");
        for (index, label) in above.iter().flat_map(|above| above.labels.iter().enumerate()) {
            if labels[..own].iter().all(|child| child.parent != Some(index)) {
                labels.push(Label { parent: Some(index), ..label.clone() });
            }
        }
        let (mut seen, mut codes) = (HashSet::new(), HashSet::new());
        if let Some(name) =
            labels.iter().flat_map(Label::spellings).find(|n| !seen.insert(n.clone()))
        {
            bail!("the label `{name}` is listed twice");
        }
        if let Some(code) = labels.iter().flat_map(|label| &label.votes).find(|c| !codes.insert(*c))
        {
            bail!("two labels list `{code}` in their `votes`");
        }
        if self.ordered {
            let flat = self.kind == Kind::One && parent.is_none() && self.gold.is_none();
            ensure!(
                flat,
                "a scale takes one label and its gold is the median, so `ordered` goes without `kind`, `under` and `gold`"
            );
            let points: Option<Vec<f64>> = labels.iter().map(|l| l.name.parse().ok()).collect();
            let sorted = |points: Vec<f64>| points.is_sorted() || points.iter().rev().is_sorted();
            ensure!(points.is_none_or(sorted), "list the points of the scale in order");
        }
        let gold = self.gold.unwrap_or(GoldRule { more_than: 0.5 });
        ensure!((0.0..1.0).contains(&gold.more_than), "`gold.more_than` must be from 0 to below 1");
        let kappa = self.agreement.is_none_or(|kappa| kappa > 0.0 && kappa <= 1.0);
        ensure!(kappa, "`agreement` must be above 0 and at most 1");
        let minority = self.minority.map(|name| {
            let found = labels.iter().position(|label| label.name == name);
            found.with_context(|| format!("`minority` names the unknown label `{name}`"))
        });
        Ok(Subtask {
            minority: minority.transpose()?,
            question: self.question,
            name: self.name,
            number: self.number,
            kind: self.kind,
            ordered: self.ordered,
            metrics: Vec::new(),
            parent,
            columns: self.columns,
            gold,
            agreement: self.agreement,
            labels,
            own,
        })
    }
}

impl LabelEntry {
    fn resolve(self, above: Option<&Subtask>) -> Result<Label> {
        let name = self.name;
        let (parent, ancestors) = match (above, &self.parent) {
            (None, None) => (None, Vec::new()),
            (None, Some(_)) => bail!("`{name}` has a `parent`, so the subtask needs `under`"),
            (Some(above), None) => bail!("`{name}` needs a `parent` from `{}`", above.name),
            (Some(above), Some(parent)) => {
                let index = above.label(parent).with_context(|| {
                    format!("the parent `{parent}` of `{name}` is no label of `{}`", above.name)
                })?;
                let label = &above.labels[index];
                let ancestors = [&label.ancestors[..], std::slice::from_ref(&label.name)].concat();
                ensure!(!ancestors.contains(&name), "`{name}` has the name of a label above it");
                (Some(index), ancestors)
            }
        };
        Ok(Label {
            word: self.word,
            description: self.description.unwrap_or_else(|| format!("is {name}")),
            aliases: self.aliases,
            votes: self.votes,
            parent,
            ancestors,
            vote_share: rate(self.vote_share, &name)?,
            hard_share: rate(self.hard_share, &name)?,
            name,
        })
    }
}

fn rate(entry: Option<RateEntry>, label: &str) -> Result<Rate> {
    let shares = match entry {
        None => BTreeMap::new(),
        Some(RateEntry::Overall(share)) => BTreeMap::from([("all".to_owned(), share)]),
        Some(RateEntry::ByLanguage(shares)) => shares,
    };
    ensure!(
        shares.values().all(|share| *share > 0.0 && *share < 1.0),
        "the shares of `{label}` must lie between 0 and 1, both excluded"
    );
    Ok(Rate(shares))
}
