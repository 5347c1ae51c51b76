//! Downloads, from a mock of the hub.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use crate::http::{self, Request, reply};
use crate::llm::tiny;
use crate::workspace::{Workspace, assert_mentions};

const WEIGHTS: &str = "model-00002-of-00002.safetensors";

/// Changes the reply to a request for the weights, given the right one.
type Fault = Arc<Mutex<Option<Box<dyn FnMut(Vec<u8>) -> Vec<u8> + Send>>>>;

fn fault(change: impl FnMut(Vec<u8>) -> Vec<u8> + Send + 'static) -> Fault {
    Arc::new(Mutex::new(Some(Box::new(change))))
}

/// Serves the tiny Llama as `lab/open`, and as `lab/gated` to the holder of a token.
fn hub(fault: Fault) -> String {
    http::serve(move || {
        move |Request { method, path, headers, .. }| {
            let allowed =
                headers.get("authorization").is_some_and(|value| value == "Bearer hf_secret");
            if !(path.starts_with("/lab/open/") || path.starts_with("/lab/gated/") && allowed) {
                return reply(401, "", b"");
            }
            let commit = format!("x-repo-commit: {}\r\n", "a".repeat(40));
            let Ok(bytes) =
                std::fs::read(tiny(&format!("llama3/{}", path.rsplit('/').next().unwrap())))
            else {
                return reply(404, &format!("{commit}x-error-code: EntryNotFound\r\n"), b"");
            };
            let tag = format!("\"{}\"", blake3::hash(&bytes));
            if headers.get("if-none-match") == Some(&tag) {
                return reply(304, &commit, b"");
            }
            let whole = reply(200, &format!("{commit}etag: {tag}\r\n"), &bytes);
            match &mut *fault.lock().unwrap() {
                _ if method == "HEAD" => whole[..whole.len() - bytes.len()].to_vec(),
                Some(change) if path.ends_with(WEIGHTS) => change(whole),
                _ => whole,
            }
        }
    })
}

fn command(workspace: &Workspace, hub: &str, model: &str) -> Command {
    let mut command =
        workspace.command(&["run", "--model", model, "--limit", "1", "--threads", "1"]);
    command.env("HF_ENDPOINT", hub).env("HF_HOME", workspace.path("hf")).stdout(Stdio::null());
    command.env_remove("HF_TOKEN").env_remove("HF_HUB_CACHE").env_remove("HF_HUB_OFFLINE");
    command
}

/// Whether the run succeeded, and its standard error.
fn run(
    workspace: &Workspace,
    hub: &str,
    model: &str,
    variables: &[(&str, &str)],
) -> (bool, String) {
    let output = command(workspace, hub, model).envs(variables.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn a_gated_model_asks_for_a_token_and_offline_mode_uses_only_the_cache() {
    let (workspace, hub) = (Workspace::new(), hub(Arc::default()));
    assert_mentions(
        &run(&workspace, &hub, "lab/gated", &[]).1,
        &["gated", "accept its terms", "HF_TOKEN"],
    );
    assert_mentions(
        &run(&workspace, &hub, "lab/gated", &[("HF_HUB_OFFLINE", "1")]).1,
        &["not downloaded", "HF_HUB_OFFLINE"],
    );
    assert_mentions(
        &run(&workspace, &hub, "lab/open/none.gguf", &[]).1,
        &["has no file none.gguf"],
    );
    for variable in [("HF_TOKEN", "hf_secret"), ("HF_HUB_OFFLINE", "1")] {
        let (succeeded, notes) = run(&workspace, &hub, "lab/gated", &[variable]);
        assert!(succeeded, "{notes}");
    }
}

#[test]
fn a_cut_download_or_an_error_page_is_never_taken_for_the_model() {
    for (fault, cause) in [
        (fault(|whole| whole[..whole.len() - 999].to_vec()), "cannot download lab/open"),
        (fault(|_| reply(403, "", b"<html>Expired</html>")), "sent something else"),
    ] {
        let (workspace, hub) = (Workspace::new(), hub(fault.clone()));
        assert_mentions(&run(&workspace, &hub, "lab/open", &[]).1, &[cause, "again"]);
        fault.lock().unwrap().take();
        let (succeeded, notes) = run(&workspace, &hub, "lab/open", &[]);
        assert!(succeeded, "{notes}");
    }
}

#[cfg(unix)]
#[test]
fn the_advice_for_a_damaged_download_mends_it() {
    let (workspace, hub) = (Workspace::new(), hub(Arc::default()));
    assert!(run(&workspace, &hub, "lab/open", &[]).0);
    let snapshot = format!("hf/hub/models--lab--open/snapshots/{}", "a".repeat(40));
    fs::write(workspace.path(&snapshot).join(WEIGHTS), "damaged").unwrap();
    let (_, advice) = run(&workspace, &hub, "lab/open", &[]);
    let named = advice.split("delete ").nth(1).unwrap().split(" and fetch").next().unwrap();
    fs::remove_file(named).unwrap();
    let (succeeded, notes) = run(&workspace, &hub, "lab/open", &[]);
    assert!(succeeded, "{notes}");
}

#[test]
fn a_second_run_waits_for_a_download_in_progress() {
    let ((started, asked), (release, held)) = (mpsc::channel(), mpsc::channel());
    let slow = hub(fault(move |whole| {
        started.send(()).ok();
        held.recv_timeout(Duration::from_secs(60)).map_or(Vec::new(), |()| whole)
    }));
    // The second run has a hub of its own, which would spoil the weights if they were fetched again.
    let (workspace, other) = (Workspace::new(), hub(fault(|_| Vec::new())));
    std::thread::scope(|scope| {
        let first = scope.spawn(|| run(&workspace, &slow, "lab/open", &[]));
        asked.recv().unwrap();
        let mut second =
            command(&workspace, &other, "lab/open").stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(second.stderr.take().unwrap()).lines();
        let waited = notes.any(|line| line.unwrap().starts_with("Waiting for another run"));
        release.send(()).unwrap();
        assert!(waited && first.join().unwrap().0 && second.wait().unwrap().success());
    });
}
