//! Models in a store that Ollama itself has written.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::llm::tiny;
use crate::workspace::Workspace;

#[test]
fn a_model_that_ollama_lacks_is_named_with_the_command_that_fetches_it() {
    let mut workspace = Workspace::new();
    workspace.limit("export OLLAMA_MODELS=store");
    workspace.fails(&["run", "--model", "ollama:tiny:q8"], 1, &["ollama pull tiny:q8", "store"]);
}

#[test]
#[ignore = "needs ollama"]
fn ollama_s_weights_and_adapter_run_in_place() {
    let mut workspace = Workspace::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let ollama = |arguments: &[&str]| {
        let mut command = Command::new("ollama");
        command.args(arguments).current_dir(workspace.path("")).env("HOME", workspace.path(""));
        command
            .env("OLLAMA_HOST", &address)
            .env("OLLAMA_NO_CLOUD", "1")
            .env_remove("OLLAMA_MODELS");
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let plain = format!("FROM {}\n", tiny("llama3.gguf"));
    workspace.write("tuned", format!("{plain}ADAPTER {}\n", tiny("families/lora.gguf")));
    workspace.write("plain", plain);
    let mut server = ollama(&["serve"]).spawn().unwrap();
    let succeeds = |arguments: &[&str]| ollama(arguments).status().unwrap().success();
    let listening = (0..100).any(|_| {
        std::thread::sleep(Duration::from_millis(200));
        succeeds(&["list"])
    });
    let made = listening
        && succeeds(&["create", "tiny", "-f", "plain"])
        && succeeds(&["create", "me/Tuned:v1", "-f", "tuned"]);
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(made);

    workspace.limit("export HOME=$PWD; unset OLLAMA_MODELS");
    workspace.matches_reference("ollama:tiny", "llama3", &[]);
    workspace.matches_reference("ollama:me/tuned:v1", "lora", &[]);
    assert!(!workspace.path(".cache/weights").exists());
}
