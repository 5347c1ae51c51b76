//! The `harness` command.

fn main() -> std::process::ExitCode {
    // Matrix products run on rayon. candle's own pool, for element-wise work, would spin on the
    // same cores and ignore `--threads`.
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("CANDLE_NUM_THREADS", "1") };
    harness::cli::main()
}
