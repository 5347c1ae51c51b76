//! Seeded random tasks, data and options, for the property tests.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::llm::tiny;
use crate::workspace::Workspace;

/// Letters keep a random model's options comparable, and few tokens keep it quick.
const PROMPT: &str = "{% macro context() %}{% for e in examples %}{{ e.text[:6] }}{% endfor %}
{{ annotator.gender if annotator }} {{ text }}{% endmacro %}
{% macro question(q) %}{{ q.number }}{% for o in q.options %}{{ o.name[0] }}{% endfor %}{% endmacro %}
{% macro answer(q, option) %}{{ option.letter }}{% endmacro %}";

/// Names that a spreadsheet, a CSV reader or a number parser could take for something else.
const NAMES: [&str; 14] = [
    "-1", "+2", "=x", "@at", "a b", "ñu", "c,d", "'q", "3", "lamp", "Sun", "e\"f", "lamp|Sun",
    "fig",
];

const WORDS: [&str; 8] = ["rain", "bus", "pizza", "hoy", "tree", "mesa", "blue", "gato"];

struct Subtask {
    parent: Option<usize>,
    any: bool,
    /// Its own labels, each with its parent's name.
    labels: Vec<(&'static str, Option<&'static str>)>,
    /// Those, and the ones above that it does not refine.
    all: Vec<&'static str>,
}

/// A folder with a task, `data.json`, `train.json` and a prompt, and the arguments of a run on them.
pub struct Case {
    pub workspace: Workspace,
    pub random: ChaCha8Rng,
    /// Those of the first subtask.
    pub labels: Vec<&'static str>,
    pub items: Vec<Value>,
    pub train: Vec<Value>,
    pub arguments: Vec<String>,
    pub is_llm: bool,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let (workspace, mut random) = (Workspace::new(), ChaCha8Rng::seed_from_u64(seed));
        let subtasks = subtasks(&mut random);
        let count = random.random_range(104..124);
        let whole = random.random_bool(0.6);
        workspace.write("tasks/t.toml", task(&subtasks, count + usize::from(!whole)));
        workspace.write("prompts/default.j2", PROMPT);
        let items = items(&subtasks, "", count, &mut random);
        let train = self::items(&subtasks, "t", 90, &mut random);
        workspace.write_posts("data.json", &items);
        workspace.write_posts("train.json", &train);

        workspace.probe(&tiny("qwen2"), "");
        let is_llm = seed.is_multiple_of(2);
        let learner = ["logistic", "probe", "bernoulli-nb", "probe"][seed as usize / 2 % 4];
        let model = if is_llm { tiny("qwen2") } else { learner.to_owned() };
        let mut arguments = vec!["--model", &model, "--task", "t", "--threads", "1"];
        let mut maybe = |chance: f64, more: &[&'static str]| {
            random.random_bool(chance).then(|| arguments.extend(more)).is_some()
        };
        maybe(0.5, &["--seed", "7"]);
        if is_llm || model == "probe" {
            maybe(0.3, &["--set", "personas=true"]);
            maybe(0.3, &["--set", "rotate=true"]);
        }
        if is_llm {
            maybe(0.5, &["--set", "fusion=probability"]);
            maybe(0.3, &["--set", "shots=2", "--train", "train.json"]);
            // A shard cannot gate by calibrated probabilities.
            let gated = maybe(0.5, &["--set", "ask_from=0.3"]);
            maybe(if gated && whole { 1.0 } else { 0.2 }, &["--raw"]);
        } else {
            maybe(1.0, &["--train", "train.json"]);
        }
        let arguments: Vec<String> = arguments.into_iter().map(str::to_owned).collect();
        println!("seed {seed}: {arguments:?}\n{}", task(&subtasks, count));
        Self { workspace, random, labels: subtasks[0].all.clone(), items, train, arguments, is_llm }
    }

    /// The case's run on `data.json`, with `more` arguments.
    #[track_caller]
    pub fn run(&self, more: &[&str]) -> Value {
        let own: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
        self.workspace.json(&[&["run", "--data", "data.json"], &own[..], more].concat())
    }

    pub fn has(&self, argument: &str) -> bool {
        self.arguments.iter().any(|own| own == argument)
    }
}

fn subtasks(random: &mut ChaCha8Rng) -> Vec<Subtask> {
    let (mut names, mut subtasks) = (NAMES.to_vec(), Vec::<Subtask>::new());
    names.shuffle(random);
    for at in 0..random.random_range(1..=3) {
        let open: Vec<usize> = (0..at).filter(|&above| !subtasks[above].any).collect();
        let parent = open.choose(random).copied().filter(|_| random.random_bool(0.85));
        let above = parent.map_or(Vec::new(), |parent| subtasks[parent].all.clone());
        let label = |random: &mut ChaCha8Rng| above[..above.len().min(2)].choose(random).copied();
        let count = random.random_range(2..=4);
        let labels: Vec<_> = (0..count).map(|_| (names.pop().unwrap(), label(random))).collect();
        let kept = above.iter().filter(|name| labels.iter().all(|(_, p)| *p != Some(name)));
        let all = labels.iter().map(|(name, _)| name).chain(kept).copied().collect();
        subtasks.push(Subtask { parent, any: at > 0 && random.random_bool(0.5), labels, all });
    }
    subtasks
}

fn task(subtasks: &[Subtask], size: usize) -> String {
    let mut text = format!("name = \"t\"\n[corpus]\nsplit = \"dev\"\nsizes = {{ dev = {size} }}\n");
    for (at, Subtask { parent, any, labels, .. }) in subtasks.iter().enumerate() {
        text += &format!("[[subtasks]]\nname = \"s{}\"\n", ["a", "b", "c"][at]);
        text += &parent.map_or(String::new(), |at| format!("under = \"s{}\"\n", ["a", "b"][at]));
        text += if *any { "kind = \"any\"\ngold = { more_than = 0.3 }\n" } else { "" };
        for (name, parent) in labels {
            text += &format!(
                "[[subtasks.labels]]\nname = {name:?}\nvote_share = 0.3\nhard_share = 0.3\n"
            );
            text += &parent.map_or(String::new(), |parent| format!("parent = {parent:?}\n"));
        }
    }
    text
}

fn items(subtasks: &[Subtask], prefix: &str, count: usize, random: &mut ChaCha8Rng) -> Vec<Value> {
    let item = |n: usize| {
        let topic = random.random_range(0..4);
        let mut word = || *WORDS.choose(random).unwrap();
        let text = format!("{} {} {} {prefix}{n}", WORDS[topic], word(), word());
        let mut item = json!({
            "id": format!("{}{prefix}{n}", ["", "-", "=", "'="][n % 4]),
            "lang": (["en", "es"][n % 2]), "split": "dev", "text": text,
            "translation": (!n.is_multiple_of(5)).then(|| format!("{} {n}", word())),
            "annotators": (["a", "b", "c"].map(|who| format!("{who}{}", n % 7))),
            "gender_annotators": ["F", "M", "F"],
        });
        // By subtask and annotator. Votes lean to the topic's label, so that learners find something.
        let mut votes: Vec<Vec<Vec<&str>>> = Vec::new();
        for (at, subtask) in subtasks.iter().enumerate() {
            let vote = |who: usize| {
                let above = subtask.parent.map(|parent| votes[parent][who][0]);
                let open = subtask.labels.iter().filter(|(_, parent)| *parent == above);
                let mut open: Vec<&str> = open.map(|(name, _)| *name).collect();
                if open.is_empty() {
                    return Vec::from_iter(above);
                }
                let turn = if random.random_bool(0.7) { topic } else { random.random_range(0..12) };
                let length = open.len();
                open.rotate_left(turn % length);
                open.truncate(if subtask.any { random.random_range(1..=2) } else { 1 });
                open
            };
            let own: Vec<Vec<&str>> = (0..3).map(vote).collect();
            let cells =
                own.iter().map(|vote| if subtask.any { json!(vote) } else { json!(vote[0]) });
            item[format!("s{}", ["a", "b", "c"][at])] = cells.collect();
            votes.push(own);
        }
        item
    };
    (0..count).map(item).collect()
}
