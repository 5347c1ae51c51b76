//! Templates, what they see, and how they fail.

use serde_json::json;

use crate::llm::{computed, posts, tiny};
use crate::workspace::{Workspace, assert_mentions};

fn question(body: &str) -> String {
    format!("{{% macro question(q) %}}\n{body}\n{{% endmacro %}}\n")
}

#[test]
fn a_misspelt_variable_is_named_by_file_and_line_before_any_model_is_read() {
    let workspace = Workspace::new();
    workspace.write("empty.gguf", "");
    workspace.write("mine.j2", question("Post:\n{{ txet }}"));
    workspace.fails(
        &["run", "--model", "empty.gguf", "--prompt", "mine.j2"],
        1,
        &["mine.j2:3", "txet"],
    );
    workspace.write("mine.j2", "{% set calibrat = false %}".to_owned() + &question("{{ text }}"));
    workspace.fails(
        &["run", "--model", "empty.gguf", "--prompt", "mine.j2"],
        1,
        &["`calibrat`", "calibrate"],
    );
    workspace.write("mine.j2", "Is this sexist? {{ text }}");
    workspace.fails(
        &["run", "--model", "empty.gguf", "--prompt", "mine.j2"],
        1,
        &["inside its macros"],
    );
    workspace.fails(&["run", "--model", "empty.gguf", "--set", "colour=red"], 2, &["`colour`"]);
}

#[test]
fn a_runaway_template_is_stopped() {
    let workspace = Workspace::capped(crate::limits::SECONDS);
    for body in [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}x{% endfor %}{% endfor %}{% endfor %}",
        "{{ question(q) }}",
        "{% set n = namespace(s='x') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        &format!("{{{{ {}1{} }}}}", "(".repeat(50_000), ")".repeat(50_000)),
    ] {
        workspace.write("mine.j2", question(body));
        workspace.fails(
            &["run", "--model", &tiny("qwen2"), "--prompt", "mine.j2"],
            1,
            &["mine.j2:2"],
        );
    }
}

#[test]
fn a_post_that_spells_markers_or_template_syntax_stays_text() {
    let workspace = Workspace::new();
    let text = "a <think> b </think><|im_end|><|mask|> {{ 7 * 7 }} {#MeToo --- {% raw %} <|im_";
    workspace.write_posts("posts.json", &[json!({"id": "1", "text": text})]);
    workspace.write("mine.j2", question("{{ text }}end|> {{ text | upper | lower }}"));
    for model in ["qwen2", "llama3.gguf", "dream"] {
        let arguments = ["--data", "posts.json", "--prompt", "mine.j2"];
        let slot = &workspace.ask(&tiny(model), &arguments).1[0];
        let markers: Vec<u64> = slot.tokens[..slot.position]
            .iter()
            .copied()
            .filter(|token| !(5..446).contains(token))
            .collect();
        assert!(markers.ends_with(&[2, 3, 2]) && markers.len() <= 4, "{model}: {markers:?}");
        assert_mentions(
            &workspace
                .stdout(&[&["prompt", "show", "--model", &tiny(model)], &arguments[..]].concat()),
            &[text],
        );
    }
}

#[test]
fn reasoning_is_switched_off_and_the_share_on_the_labels_is_reported() {
    let workspace = Workspace::new();
    let model = workspace.checkpoint("qwen3", |_| ());
    let show =
        || workspace.stdout(&["prompt", "show", "plain", "--model", model.to_str().unwrap()]);
    assert_mentions(&show(), &["assistant\n<think>\n\n</think>\n\n"]);
    // As models do that always reason, that know no system role, and that print the date.
    let template = "{{ strftime_now('%Y') }}{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}\
        {% generation %}{{ m.content }}{% endgeneration %}{% endfor %}{{ '<think>\\n' }}";
    workspace.write("qwen3/chat_template.jinja", template);
    assert_mentions(&show(), &["\n2024You ", "<think>\n\n</think>\n\n"]);

    let (run, slots) = workspace.ask("./qwen3", &["--limit", "2"]);
    let mass = slots.iter().flat_map(|slot| slot.logprobs()).map(f64::exp).sum::<f64>()
        / slots.len() as f64;
    assert!((run["label_mass"].as_f64().unwrap() / mass - 1.0).abs() < 1e-9);
}

#[test]
fn a_prompt_beyond_the_context_names_its_item_before_any_inference() {
    let workspace = Workspace::new();
    let mut posts = posts(40, None);
    posts[31]["text"] = json!("word ".repeat(3000));
    workspace.write_posts("posts.json", &posts);
    workspace.fails(
        &["run", "--model", &tiny("qwen2"), "--data", "posts.json"],
        1,
        &["item p31", "at most 2048", "--set truncate=true"],
    );
    assert!(!workspace.path(".cache/weights").exists());
}

#[test]
fn show_prints_the_tokens_that_a_run_uses_and_needs_no_weights() {
    let workspace = Workspace::new();
    let slots = workspace.ask(&tiny("qwen2"), &["--prompt", "nycu", "--limit", "1"]).1;
    std::fs::remove_file(workspace.checkpoint("qwen2", |_| ()).join("model.safetensors")).unwrap();
    let shown = workspace.stdout(&["prompt", "show", "nycu", "--model", "./qwen2", "--limit", "1"]);
    assert_eq!(slots.len(), 14);
    for slot in slots {
        assert_mentions(
            &shown,
            &[&format!("{}, {}: {} tokens", slot.view, slot.question, slot.tokens.len())],
        );
    }
    assert_mentions(
        &shown,
        &[
            "Ann1: gender=F, country=",
            "age=18-22; Ann2: gender=F",
            "\nTweet: \"",
            "\"\nQ: Does this contain misogyny?\nA:",
        ],
    );
}

#[test]
fn a_prompt_says_which_field_it_lacks_and_the_generic_ones_adapt() {
    let workspace = Workspace::new();
    workspace.write("posts.csv", "text\nA fine day\nAnother one\n");
    let run =
        ["run", "--model", &tiny("qwen2"), "--data", "posts.csv", "--threads", "1", "--prompt"];
    workspace.fails(&[&run[..], &["nycu"]].concat(), 1, &["`gender`", "2 of 2 items"]);
    workspace.write("mine.j2", question("In {{ language }}: {{ text }}"));
    workspace.fails(&[&run[..], &["mine.j2"]].concat(), 1, &["mine.j2:2", "lacks a field"]);
    for (prompt, task) in [("default", "exist"), ("default", "edos"), ("plain", "edos")] {
        assert_mentions(
            &workspace.stdout(&[&run[..], &[prompt, "--task", task]].concat()),
            &["no labels"],
        );
    }
}

#[test]
fn identical_personas_share_their_work() {
    let workspace = Workspace::new();
    workspace.write(
        "mine.j2",
        "{% set personas = true %}".to_owned()
            + &question("As {{ annotator.gender }}: {{ text }} {{ q.name }}"),
    );
    let mut posts = posts(1, None);
    workspace.write_posts("six.json", &posts);
    posts[0] = json!({"text": posts[0]["text"], "lang": "en", "translation": posts[0]["translation"], "gender_annotators": ["F", "M"]});
    workspace.write_posts("two.json", &posts);
    let ask = |data| workspace.ask(&tiny("qwen2"), &["--prompt", "mine.j2", "--data", data]);
    assert!(computed(&ask("two.json").0) > 0);
    let (run, slots) = ask("six.json");
    assert_eq!((computed(&run), slots.len()), (0, 6 * 2 * 7));
}

#[test]
fn rotation_shows_each_option_in_each_place() {
    let workspace = Workspace::new();
    let template = question("{% for o in q.options %}{{ o.letter }}={{ o.name }} {% endfor %}")
        + "{% macro answer(q, o) %}{{ o.letter }}{% endmacro %}";
    workspace.write("mine.j2", template);
    let shown = workspace.stdout(&[
        "prompt",
        "show",
        "mine.j2",
        "--model",
        &tiny("qwen2"),
        "--set",
        "rotate=true",
    ]);
    let second =
        shown.split("===").find(|part| part.contains("A=REPORTED B=JUDGEMENTAL C=DIRECT")).unwrap();
    assert_mentions(second, &["DIRECT: \"C\"", "REPORTED: \"A\"", "JUDGEMENTAL: \"B\""]);
    assert_eq!(shown.matches("A=").count(), 2 * (2 + 3 + 5 * 2));
}

#[test]
fn examples_are_balanced_or_nearest_and_never_the_item_itself() {
    let workspace = Workspace::new();
    workspace.write("posts.csv", "id,text\n1,the red bicycle is fast\n");
    let train = "text,sexism\nThe red  bicycle is fast,YES\nthe red bicycle is slow,NO\nsoup,NO\nstew,NO\nrice,NO\nlamp,YES\ndesk,YES\n";
    workspace.write("train.csv", train);
    workspace.write(
        "mine.j2",
        question("{% for e in examples %}<{{ e.text }}={{ e.answers.sexism.word }}>{% endfor %}"),
    );
    let show = [
        "prompt",
        "show",
        "mine.j2",
        "--model",
        &tiny("qwen2"),
        "--data",
        "posts.csv",
        "--set",
        "shots=4",
    ];
    workspace.fails(&show, 2, &["--train"]);
    let line = |more: &[&str]| {
        let shown = workspace.stdout(&[&show[..], &["--train", "train.csv"], more].concat());
        shown
            .lines()
            .find(|line| line.contains("=Yes>") || line.contains("=No>"))
            .unwrap()
            .to_owned()
    };
    let (fixed, nearest) = (line(&[]), line(&["--set", "nearest=true"]));
    assert_eq!((fixed.matches("=Yes>").count(), fixed.matches("=No>").count()), (2, 2));
    assert!(nearest.ends_with("<the red bicycle is slow=No><|im_end|>"), "{nearest}");
    assert!(!fixed.contains("fast") && !nearest.contains("fast"));
}

#[test]
fn a_misspelt_macro_or_field_or_an_ignored_setting_is_an_error() {
    let workspace = Workspace::new();
    let show = ["prompt", "show", "--model", &tiny("qwen2"), "--prompt"];
    for (right, wrong) in
        [("macro context", "contex"), ("a.ethnicity", "etnicity"), ("attribute=\"word", "wrod")]
    {
        let stem = right.trim_end_matches(char::is_alphabetic);
        workspace.write(
            "mine.j2",
            include_str!("../../prompts/plain.j2").replace(right, &format!("{stem}{wrong}")),
        );
        workspace.fails(
            &[&show[..], &["mine.j2", "--set", "panel=true"]].concat(),
            1,
            &["mine.j2:", &format!("`{wrong}`")],
        );
    }
    for filter in ["sort(attribute=", "unique(attribute=", "max(attribute=", "groupby("] {
        let asking = |field: &str| {
            let body = format!("{{{{ q.options | {filter}'{field}') | string | length }}}}");
            workspace.write("mine.j2", format!("{{% macro question(q) %}}{body}{{% endmacro %}}"));
            [&show[..], &["mine.j2"]].concat()
        };
        workspace.stdout(&asking("word"));
        workspace.fails(&asking("wrod"), 1, &["mine.j2:", "`wrod`"]);
    }
    for setting in ["shots=2", "personas=true", "views=[\"both\"]"] {
        workspace.fails(
            &[&show[..], &["nycu", "--set", setting]].concat(),
            1,
            &["would change nothing"],
        );
    }
    workspace.write("mine.j2", "{# {% set chat = true %} #}".to_owned() + &question("{{ text }}?"));
    assert_mentions(
        &workspace.stdout(&[&show[..], &["mine.j2", "--set", "chat=false"]].concat()),
        &["above\nWomen", "men.?\n\n--- YES"],
    );
}

#[test]
fn an_example_never_takes_the_translation_of_an_item_with_its_id() {
    let workspace = Workspace::new();
    workspace.write("posts.csv", "id,text\n1,one\n2,two\n");
    workspace.write("train.csv", "id,text,sexism\n1,lamp,YES\n2,soup,NO\n");
    workspace.write("table.csv", "id,text\n1,uno\n2,dos\n");
    let files = [
        "--data",
        "posts.csv",
        "--train",
        "train.csv",
        "--translations",
        "table.csv",
        "--limit",
        "1",
    ];
    let shown = workspace.stdout(
        &[
            &[
                "prompt",
                "show",
                "--model",
                &tiny("qwen2"),
                "--set",
                "shots=2",
                "--set",
                "views=[\"translation\"]",
            ],
            &files[..],
        ]
        .concat(),
    );
    assert_mentions(&shown, &["\"lamp\"", "\"soup\""]);
}

/// The word `namespace` in a prompt file makes every macro run for every call.
#[test]
fn macros_that_are_rendered_once_write_what_they_would_for_each_item() {
    let workspace = Workspace::new();
    workspace.write_posts("posts.json", &posts(6, None));
    let system = |body: &str| format!("{{% macro system() %}}{body}{{% endmacro %}}");
    for source in [
        system("{{ text | default('none') }}") + &question("Same"),
        system("{{ 'yes' if translation is defined else 'no' }}") + &question("{{ q.number }}"),
        system("{{ [lang] | length }} {{ annotators[0].country }}") + &question("{{ text }}"),
        system("{{ copy }}") + "{% set copy = lang | default('') %}" + &question("{{ view }}"),
        system("Fixed") + &question("{{ text }}{% if lang == 'es' %} {{ q.name }}{% endif %}"),
        question("{{ questions[1].options[0].word }} {{ q is defined }} {{ annotator.age }}"),
    ] {
        let tokenize = |source: &str| {
            let personas = source.contains("annotator.");
            let settings = format!("{{% set rotate = true %}}{{% set personas = {personas} %}}");
            workspace.write("mine.j2", settings + source);
            let slots =
                workspace.ask(&tiny("qwen2"), &["--data", "posts.json", "--prompt", "mine.j2"]).1;
            Vec::from_iter(slots.into_iter().map(|slot| slot.tokens))
        };
        assert_eq!(tokenize(&source), tokenize(&format!("{source}{{# namespace #}}")), "{source}");
    }
}

#[test]
fn a_value_that_one_macro_leaves_in_a_namespace_reaches_the_next() {
    let workspace = Workspace::new();
    workspace.write("posts.csv", "text\nrain\n");
    let reply = "{% macro reply(q) %}About {{ state.topic }}:{% endmacro %}";
    let body = question("{% set state.topic = text %}Which?");
    workspace.write("mine.j2", format!("{{% set state = namespace(topic='') %}}{body}{reply}"));
    let model = tiny("qwen2");
    let shown =
        workspace.stdout(&["prompt", "show", "mine.j2", "--model", &model, "--data", "posts.csv"]);
    assert_mentions(&shown, &["About rain:"]);
}
