//! What the families' references notice, and the checkpoints and adapters that are refused.

use std::fs;

use serde_json::{Value, json};

use crate::llm::{TOLERANCE, tiny};
use crate::workspace::{Workspace, assert_mentions, read_json};

/// Copies a family's checkpoint or an adapter with one setting changed, and gives its path.
pub fn copy(workspace: &Workspace, name: &str, change: Option<(&str, Value)>) -> String {
    let folder = workspace.checkpoint("qwen2", |_| ());
    for file in fs::read_dir(tiny(&format!("families/{name}"))).unwrap().flatten() {
        let target = folder.join(file.file_name());
        fs::write(&target, fs::read(file.path()).unwrap()).unwrap();
        if let Some((pointer, value)) =
            change.clone().filter(|_| target.extension().unwrap() == "json")
        {
            let mut config = read_json(&target);
            *config.pointer_mut(pointer).expect(pointer) = value;
            fs::write(&target, config.to_string()).unwrap();
        }
    }
    folder.to_str().unwrap().to_owned()
}

#[test]
fn the_references_notice_each_family_s_particular_mistakes() {
    for (name, pointer, wrong) in [
        ("smollm3", "/model_type", json!("llama")),
        ("granite", "/attention_multiplier", json!(0.25)),
        ("granite", "/embedding_multiplier", json!(1)),
        ("granite", "/residual_multiplier", json!(1)),
        ("granite", "/logits_scaling", json!(1)),
        ("gemma2", "/attn_logit_softcapping", json!(50)),
        ("gemma2", "/final_logit_softcapping", json!(30)),
        ("gemma2", "/sliding_window", json!(4096)),
        ("gemma3-images", "/text_config/layer_types", Value::Null),
        ("gemma3-images", "/text_config/rope_parameters/full_attention/factor", json!(1)),
        ("gemma3-images", "/text_config/rope_parameters/sliding_attention/rope_theta", json!(1e4)),
        ("phi4-longrope", "/rope_parameters/original_max_position_embeddings", json!(100)),
        ("phi4-longrope", "/rope_parameters/original_max_position_embeddings", json!(600)),
        ("phi4-longrope", "/max_position_embeddings", json!(600)),
        ("qwen3-moe", "/num_experts_per_tok", json!(3)),
    ] {
        let workspace = Workspace::new();
        let model = copy(&workspace, name, Some((pointer, wrong)));
        let (probability, log) = workspace.against_reference(&model, name, &[]);
        assert!(
            probability > 2.0 * TOLERANCE || log > 0.2,
            "{name}{pointer}: {probability}, {log}"
        );
    }
}

#[cfg(not(feature = "mistralrs"))]
#[test]
fn what_llama_cpp_would_compute_otherwise_is_refused_by_name() {
    for (name, pointer, value, cause) in [
        ("mistral", "/sliding_window", json!(16), "at most 16"),
        ("smollm3", "/no_rope_layers", json!([1, 0, 1, 0]), "`no_rope_layers`"),
        ("gemma2", "/query_pre_attn_scalar", json!(7), "`query_pre_attn_scalar` of 7"),
        ("qwen3-moe", "/norm_topk_prob", json!(false), "`norm_topk_prob` of false"),
    ] {
        let workspace = Workspace::new();
        let model = copy(&workspace, name, Some((pointer, value)));
        workspace.fails(&["run", "--model", &model], 1, &[cause]);
    }
}

#[cfg(not(feature = "mistralrs"))]
#[test]
fn an_unknown_family_gets_the_commands_for_a_gguf_and_can_show_its_prompt() {
    let workspace = Workspace::new();
    let model = copy(&workspace, "phi3", Some(("/model_type", json!("novel"))));
    let message = String::from_utf8(workspace.run(&["run", "--model", &model]).stderr).unwrap();
    assert!(message.find("`novel`").unwrap() < message.find("convert_hf_to_gguf.py").unwrap());
    assert_mentions(
        &workspace.stdout(&["prompt", "show", "plain", "--model", &model]),
        &["<|im_start|>"],
    );
}

#[test]
fn a_run_with_an_adapter_is_named_after_it_and_counts_as_trained() {
    let workspace = Workspace::new();
    let (run, _) =
        workspace.ask(&tiny("llama3"), &["--limit", "1", "--adapter", &tiny("families/lora")]);
    assert_mentions(&run.to_string(), &["\"llama3+lora\"", "\"trained\""]);
}

#[test]
fn an_adapter_that_is_no_plain_lora_or_is_another_model_s_is_refused() {
    let llama = tiny("llama3");
    for (pointer, value, cause) in [
        ("/use_dora", json!(true), "`use_dora`"),
        ("/task_type", json!("SEQ_CLS"), "SEQ_CLS"),
        ("/init_lora_weights", json!("pissa"), "merge_and_unload"),
        ("/alpha_pattern", json!({"q_proj": 2}), "`alpha_pattern`"),
    ] {
        let workspace = Workspace::new();
        let adapter = copy(&workspace, "lora", Some((pointer, value)));
        workspace.fails(&["run", "--model", &llama, "--adapter", &adapter], 1, &[cause]);
    }
    let (workspace, lora) = (Workspace::new(), tiny("families/lora"));
    workspace.fails(&["run", "--model", &tiny("qwen3"), "--adapter", &lora], 1, &["does not fit"]);
    workspace.fails(
        &["run", "--model", &llama, "--adapter", &tiny("llama3.gguf")],
        1,
        &["no LoRA"],
    );
    workspace.fails(&["run", "--model", &llama, "--adapter", "nothing"], 2, &["`nothing`"]);
    workspace.fails(&["run", "--model", "majority", "--adapter", &lora], 2, &["--adapter"]);
    workspace.write("posts.csv", "id,lang,text\n1,en,rain\n");
    let translating = ["--adapter", &lora, "--data", "posts.csv", "--set", "translate=true"];
    workspace.fails(
        &[&["run", "--model", &llama], &translating[..]].concat(),
        2,
        &["--translate-with"],
    );
    for adapter in [lora, tiny("families/lora.gguf")] {
        workspace.fails(&["run", "--model", &adapter], 2, &["--adapter"]);
    }
}
