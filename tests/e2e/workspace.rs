//! A scratch folder in which to run the binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// The absolute path of a file in `tests/fixtures`.
pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

pub struct Workspace {
    folder: TempDir,
    /// Shell commands that set the binary's limits.
    limits: Option<String>,
}

impl Workspace {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), limits: None }
    }

    /// On Linux, its commands die past 1 GB of memory or this many `seconds` on the processor.
    pub fn capped(seconds: u32) -> Self {
        let mut workspace = Self::new();
        if cfg!(target_os = "linux") {
            workspace.limit(&format!("ulimit -d 976562; ulimit -t {seconds}"));
        }
        workspace
    }

    pub fn limit(&mut self, commands: &str) {
        self.limits = Some(commands.to_owned());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let binary = option_env!("CARGO_BIN_EXE_harness").unwrap_or("harness");
        // `make check-arm` names its emulator this way.
        let runner = std::env::var("HARNESS_TEST_RUNNER").unwrap_or_default();
        let in_shell = self.limits.is_some() || !runner.is_empty();
        let mut command = Command::new(if in_shell { "sh" } else { binary });
        if in_shell {
            let limits = self.limits.as_deref().unwrap_or_default();
            command.args(["-c", &format!("{limits}\nexec {runner} \"$0\" \"$@\""), binary]);
            // Each thread's stack and heap count against a cap on memory.
            command.env("RAYON_NUM_THREADS", "2");
        }
        command.args(arguments).current_dir(&self.folder).env("HARNESS_CACHE", self.path(".cache"));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// Standard output, after checking that the command succeeded.
    #[track_caller]
    pub fn stdout(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Checks that the command ends with `status` and a message that has all of `parts`.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str], status: i32, parts: &[&str]) {
        let output = self.run(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{message}");
        assert_mentions(&message, parts);
    }
}
