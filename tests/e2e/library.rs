//! The library's parts, used without the `Runner`, and its errors.

use std::sync::Mutex;

use harness::Error;
use harness::engine::{Cache, llama::Hardware};
use harness::model::{Llm, catalog::LlmSpec};
use harness::progress::{Progress, Silent};
use harness::prompt::Prompt;
use harness::run::{Options, Run, Sources, Study};
use harness::system::{Assessment, Job, Reading, System, ZeroShot};
use harness::task::Task;

use crate::llm::{posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

#[derive(Default)]
struct Notes(Mutex<String>);

impl Progress for Notes {
    fn note(&self, message: &str) {
        self.0.lock().unwrap().push_str(message);
    }
}

#[test]
fn a_run_put_together_by_hand_translates_and_is_the_commands_run() -> anyhow::Result<()> {
    let (workspace, notes, mut items) = (Workspace::new(), Notes::default(), posts(2, None));
    items.iter_mut().for_each(|item| item["translation"] = "".into());
    workspace.write_posts("posts.json", &items);

    let sources = Sources { data: Some(workspace.path("posts.json")), ..Sources::default() };
    let study = Study::load(Task::load("exist")?, &sources, &Silent)?;
    let spec = LlmSpec { path: Some(tiny("qwen2").into()), ..LlmSpec::default() };
    let mut llm = Llm::open(&spec, Hardware { threads: Some(1), ..Hardware::default() }, &Silent)?;
    let (prompts, cache) = ([Prompt::load("nycu", &[])?], Cache::open(&workspace.path(".cache"))?);
    let mut system = ZeroShot { llm: &mut llm, prompts: &prompts, cache: &cache, dump: None };
    let assessment = system.assess(&study.job(cache.folder(), &notes))?;
    let mut run = Run::conclude(&study, "qwen2", Some(&prompts[0]), assessment)?;
    run.save(Some(&workspace.path("run")))?;

    assert_mentions(&notes.0.lock().unwrap(), &["Translated"]);
    let icm = run.record.metrics.get("sexism", "all").and_then(|scores| scores.icm);
    // Only the same run may replace the folder.
    let more = ["--data", "posts.json", "--prompt", "nycu", "--out", "run"];
    assert_eq!(
        workspace.ask(&tiny("qwen2"), &more).0["metrics"]["sexism"]["all"]["icm"],
        icm.unwrap()
    );
    Ok(())
}

#[test]
fn errors_say_whose_fault_they_are() {
    let workspace = Workspace::new();
    let raw = Options { model: "majority".into(), raw: true, ..Options::default() };
    assert!(matches!(raw.resolve(), Err(Error::Usage(_))));
    assert!(matches!(Run::open(workspace.path("none")), Err(Error::Input(_))));
    let spec = LlmSpec { path: Some(workspace.write("a.gguf", "no")), ..LlmSpec::default() };
    assert!(matches!(Llm::open(&spec, Hardware::default(), &Silent), Err(Error::System(_))));
    let mut run = Run::open(crate::workspace::fixture("runs/format-1")).unwrap();
    let failed = run.save(Some(&workspace.path("a.gguf/run"))).unwrap_err();
    assert!(matches!(failed, Error::Output(_)));
    assert_mentions(&failed.to_string(), &["a.gguf"]);
}

/// The example in docs/extending.md.
#[test]
fn a_system_from_another_crate_is_scored() -> anyhow::Result<()> {
    struct Coin;

    impl System for Coin {
        fn assess(&mut self, job: &Job<'_>) -> harness::Result<Assessment> {
            let equal = job.task.questions.iter().map(|question| vec![1.0; question.options()]);
            let evidence = vec![vec![Reading::from_probabilities(equal)]; job.items.len()];
            Ok(Assessment { evidence, ..Assessment::default() })
        }
    }

    let study = Study::load(Task::load("exist")?, &Sources::default(), &Silent)?;
    let assessment = Coin.assess(&study.job("cache".as_ref(), &Silent))?;
    let run = Run::conclude(&study, "coin", None, assessment)?;
    let bits = run.record.metrics.get("sexism", "all").and_then(|scores| scores.cross_entropy);
    assert!((bits.unwrap() - 1.0).abs() < 0.01, "{bits:?}");
    Ok(())
}
