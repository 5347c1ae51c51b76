//! Nothing stale is reused, and nothing finished is lost or redone.

use std::collections::HashSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::llm::{Slot, TOLERANCE, computed, largest_gap, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

/// The nodes of the prefix tree over every pass that these slots take.
pub fn tree_size<'a>(slots: impl IntoIterator<Item = &'a Slot>) -> u64 {
    let passes = slots.into_iter().flat_map(|slot| {
        slot.labels.values().map(|l| [&slot.tokens[..], &l.tokens[..l.tokens.len() - 1]].concat())
    });
    let passes: HashSet<Vec<u64>> = passes.collect();
    passes
        .iter()
        .flat_map(|pass| (1..=pass.len()).map(|end| &pass[..end]))
        .collect::<HashSet<_>>()
        .len() as u64
}

pub fn stored(workspace: &Workspace) -> i64 {
    let path = workspace.path(".cache/answers/shared.sqlite");
    let count = || {
        rusqlite::Connection::open(&path)?
            .query_row("SELECT count(*) FROM answers", [], |row| row.get(0))
    };
    if path.exists() { count().unwrap_or(0) } else { 0 }
}

#[test]
fn exactly_the_prefix_tree_is_computed_and_a_repeat_loads_no_weights() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(9, None));
    let arguments = ["--data", "posts.json", "--prompt", "nycu"];
    let (first, slots) = workspace.ask(&tiny("qwen2"), &arguments);
    assert_eq!(computed(&first), tree_size(&slots));

    workspace.stdout(&["cache", "clear", "weights"]);
    let (again, _) = workspace.ask(&tiny("qwen2"), &arguments);
    assert_eq!(computed(&again), 0);
    assert_eq!((&again["metrics"], &again["name"]), (&first["metrics"], &first["name"]));
    assert!(!workspace.path(".cache/weights").exists());
    let (fused, _) =
        workspace.ask(&tiny("qwen2"), &[&arguments[..], &["--set", "fusion=log-odds"]].concat());
    assert!(computed(&fused) == 0 && fused["metrics"] != first["metrics"]);
}

#[test]
fn one_changed_word_recomputes_exactly_the_queries_that_hold_it() {
    let workspace = Workspace::new();
    workspace.stdout(&["init"]);
    let mut posts = posts(6, None);
    let check = |posts: &[serde_json::Value], affected: &dyn Fn(&Slot) -> bool| {
        workspace.write_posts("posts.json", posts);
        let (run, slots) =
            workspace.ask(&tiny("qwen2"), &["--data", "posts.json", "--prompt", "nycu"]);
        assert_eq!(computed(&run), tree_size(slots.iter().filter(|slot| affected(slot))));
    };
    check(&posts, &|_| true);
    posts[2]["translation"] = json!("another word");
    check(&posts, &|slot| slot.item == "p2" && slot.view == "translation");
    posts[4]["countries_annotators"][5] = json!("Chile");
    check(&posts, &|slot| slot.item == "p4");
    let prompt = fs::read_to_string(workspace.path("prompts/nycu.j2")).unwrap();
    workspace.write("prompts/nycu.j2", prompt.replace("misogyny?", "sexism?"));
    check(&posts, &|slot| slot.question == "sexism");
}

#[test]
fn new_weights_at_the_same_path_or_another_precision_reuse_nothing() {
    let workspace = Workspace::new();
    let path = workspace.checkpoint("qwen2", |_| ()).join("model.safetensors");
    let long_ago = std::time::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    let age =
        || fs::File::options().write(true).open(&path).unwrap().set_modified(long_ago).unwrap();
    age();
    let all = computed(&workspace.ask("./qwen2", &["--limit", "1"]).0);
    assert_eq!(
        computed(&workspace.ask("./qwen2", &["--limit", "1", "--precision", "q8_0"]).0),
        all
    );
    let mut bytes = fs::read(&path).unwrap();
    let low_byte = bytes.len() - 2;
    bytes[low_byte] ^= 1;
    fs::write(&path, bytes).unwrap();
    age();
    assert_eq!(computed(&workspace.ask("./qwen2", &["--limit", "1"]).0), all);
}

#[test]
fn a_run_killed_at_fifty_random_moments_loses_no_answer_and_ends_the_same() {
    let (workspace, clean) = (Workspace::new(), Workspace::new());
    for workspace in [&workspace, &clean] {
        workspace.write_posts("posts.json", &posts(150, None));
    }
    let started = std::time::Instant::now();
    let (whole, expected) = clean.ask(&tiny("qwen2"), &["--data", "posts.json"]);
    let (random, longest) = (&mut ChaCha8Rng::seed_from_u64(0), started.elapsed());

    let (mut before, mut partial) = (0, 0);
    for round in 0..50 {
        let threads = ["1", "2"][round % 2];
        let mut command = workspace.command(&[
            "run",
            "--model",
            &tiny("qwen2"),
            "--data",
            "posts.json",
            "--threads",
            threads,
        ]);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // Every tenth round waits for fresh answers, so that some kills surely fall in inference.
        while round % 10 == 0 && stored(&workspace) == before && child.try_wait().unwrap().is_none()
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        std::thread::sleep(longest.mul_f64(random.random_range(0.0..0.15)));
        child.kill().unwrap();
        child.wait().unwrap();
        let now = stored(&workspace);
        assert!(now >= before);
        partial += usize::from(now > 0 && now < stored(&clean));
        before = now;
        for folder in harness::run::Run::list(&workspace.path("results")) {
            assert_eq!(harness::run::Run::open(folder).unwrap().keys.len(), 150);
        }
    }
    let (resumed, slots) = workspace.ask(&tiny("qwen2"), &["--data", "posts.json"]);
    assert!(partial > 0 && computed(&resumed) < computed(&whole));
    assert_eq!(resumed["stats"]["tokens_requested"], whole["stats"]["tokens_requested"]);
    assert!(largest_gap(&slots, &expected) < TOLERANCE);
}

#[test]
fn two_runs_may_share_a_new_cache() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(30, None));
    let arguments = ["run", "--model", &tiny("qwen2"), "--data", "posts.json", "--threads", "1"];
    std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| workspace.stdout(&arguments)))
            .map(|run| run.join().unwrap())
    });
    assert_eq!(computed(&workspace.json(&arguments)), 0);
    assert_eq!(harness::run::Run::list(&workspace.path("results")).len(), 1);
}

#[test]
fn clearing_the_cache_deletes_nothing_else_in_its_folder() {
    let workspace = Workspace::new();
    let notes = workspace.write(".cache/notes.txt", "mine");
    let all = computed(&workspace.ask(&tiny("qwen2"), &["--limit", "1"]).0);
    assert_mentions(&workspace.stdout(&["cache"]), &["answers", "KiB"]);
    workspace.stdout(&["cache", "clear"]);
    assert!(notes.exists());
    assert_eq!(computed(&workspace.ask(&tiny("qwen2"), &["--limit", "1"]).0), all);
}

#[test]
fn shards_of_different_runs_may_write_one_cache_at_the_same_time() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(12, None));
    let model = tiny("qwen2");
    let run = |prompt, more: &[&str]| {
        workspace.json(
            &[
                &[
                    "run",
                    "--model",
                    &model,
                    "--data",
                    "posts.json",
                    "--threads",
                    "1",
                    "--prompt",
                    prompt,
                ],
                more,
            ]
            .concat(),
        )
    };
    std::thread::scope(|scope| {
        for (prompt, shard) in
            [("plain", "1/2"), ("nycu", "1/2"), ("plain", "2/2"), ("nycu", "2/2")]
        {
            scope.spawn(move || run(prompt, &["--shard", shard]));
        }
    });
    assert!(!workspace.path(".cache/answers/shared.sqlite").exists());
    assert_eq!((computed(&run("plain", &["--shard", "1/1"])), computed(&run("nycu", &[]))), (0, 0));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn ctrl_c_or_a_full_disk_leaves_no_run_and_keeps_the_answers() {
    let mut workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(300, None));
    let run = ["run", "--model", &tiny("qwen2"), "--data", "posts.json", "--threads", "1"];
    let mut command = workspace.command(&run);
    // SAFETY: `signal` may be called after a fork. Tests run in the background ignore Ctrl-C.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    while stored(&workspace) == 0 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(2));
    }
    std::process::Command::new("sh")
        .args(["-c", &format!("kill -INT {}", child.id())])
        .status()
        .unwrap();
    assert!(!child.wait().unwrap().success());
    let interrupted = stored(&workspace);

    // A limit on the size of files fails writes as a full disk does.
    let cramped = |workspace: &mut Workspace, cause: &str| {
        workspace.limit("trap '' XFSZ; ulimit -f 600");
        workspace.fails(&run, 1, &[cause]);
        workspace.limit("");
        assert!(harness::run::Run::list(&workspace.path("results")).is_empty());
    };
    cramped(&mut workspace, "cannot write the cache");
    assert!(interrupted > 0 && stored(&workspace) >= interrupted);
    assert!(computed(&workspace.json(&[&run[..], &["--out", "elsewhere"]].concat())) > 0);
    cramped(&mut workspace, "items.json");
}

#[test]
fn a_job_of_several_windows_gives_each_item_its_own_answer() {
    let workspace = Workspace::new();
    let prompt = "{% macro context() %}{{ 'the same words ' * 250 }}{{ text }}{% endmacro %}
        {% macro question(q) %}{{ q.number }}{% endmacro %}
        {% macro answer(q, option) %}{{ option.letter }}{% endmacro %}";
    workspace.write("prompts/default.j2", prompt);
    let posts: Vec<_> =
        (0..3200).map(|n| json!({"id": n, "text": (n % 100).to_string()})).collect();
    let predictions = |posts: &[serde_json::Value]| {
        workspace.write_posts("posts.json", posts);
        workspace.stdout(&["cache", "clear", "answers"]);
        let run = workspace.json(&["run", "--model", &tiny("qwen2"), "--data", "posts.json"]);
        (
            run["stats"]["tokens_requested"].as_u64().unwrap(),
            workspace.items(&run)["predictions"][0].clone(),
        )
    };
    let ((requested, all), (_, some)) = (predictions(&posts), predictions(&posts[..100]));
    assert!(requested > 32 << 20, "{requested}");
    let yes = |verdict: &serde_json::Value| verdict["soft"][0].as_f64().unwrap();
    assert!((0..3200).all(|n| (yes(&all[n]) - yes(&some[n % 100])).abs() < TOLERANCE));
}
