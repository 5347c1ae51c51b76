//! Markup in a name or a text stays text in every format.

use std::fs;
use std::process::Command;

use crate::llm::posts;
use crate::ranking::biased;
use crate::workspace::{Workspace, assert_mentions};

const NAME: &str = "=1+1 <img src=x onerror=alert(1)> | a_b [c](d) \\input{x} $ 100% #é😀";
const TEXT: &str = "</script><script>document.title='owned'</script><b>bold</b> & {{ x }}";

fn with_markup() -> Workspace {
    let workspace = Workspace::new();
    let mut posts = posts(140, Some("DEV_EN"));
    posts[0]["text"] = TEXT.into();
    workspace.invent(NAME, NAME, &posts, biased(1, 0.3, 2.0));
    workspace.invent("other", "other", &posts, biased(2, 0.6, 0.0));
    workspace
}

#[test]
fn markdown_and_csv_keep_a_name_as_text() {
    let workspace = with_markup();
    let markdown = workspace.stdout(&["leaderboard", "--format", "markdown"]);
    assert_mentions(&markdown, &["=1+1 &lt;img src=x onerror=alert(1)&gt; \\| a\\_b \\[c"]);
    let csv = workspace.stdout(&["leaderboard", "--format", "csv"]);
    let rows: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(
        (rows.len(), &rows[1][6], &rows[1][7]),
        (6, &format!("'{NAME}")[..], &format!("'{NAME}")[..])
    );
}

#[test]
fn a_page_holds_texts_only_on_request_and_replaces_only_a_report() {
    let workspace = with_markup();
    let page = |more: &[&str]| {
        workspace.stdout(&[&["report"], more].concat());
        fs::read_to_string(workspace.path("report.html")).unwrap()
    };
    let (without, with) = (page(&[]), page(&["--data", "posts.json"]));
    assert!(!without.contains("owned") && !without.contains("pizza") && with.contains("owned"));
    assert!(
        ["<img", "<b>", "<script>document", "http://", "https://"]
            .iter()
            .all(|markup| !with.contains(markup))
    );
    workspace.fails(&["report", "--out", "posts.json"], 1, &["not a report"]);
}

#[test]
#[ignore = "needs pdflatex; `make test-all` runs it"]
fn the_latex_compiles() {
    let workspace = with_markup();
    workspace.invent("[a]*~^\\input{x}$%#&😀é", "m", &posts(30, None), biased(1, 0.3, 0.0));
    let table =
        |more: &[&str]| workspace.stdout(&[&["leaderboard", "--format", "latex"], more].concat());
    workspace.write("table.tex", table(&["--caption", NAME]) + &table(&["--detailed"]));
    compile(
        &workspace,
        "\\documentclass{article}\\usepackage{booktabs}\\begin{document}Text\\input{table}\\end{document}",
    );
}

#[test]
#[ignore = "needs pdflatex; `make test-all` runs it"]
fn the_papers_table_fits_a_page_of_two_columns() {
    let workspace = Workspace::new();
    let long = "smollm3-3b_default-panel-true_with the translation";
    workspace.invent(long, "m", &posts(70, None), biased(1, 0.3, 0.0));
    workspace.invent("short", "m", &posts(70, None), biased(2, 0.3, 1.0));
    let calls = [&[][..], &["short"], &["short", "--show", "icm"]];
    let tables =
        calls.map(|more| workspace.stdout(&[&["leaderboard", "--format", "latex"], more].concat()));
    assert_mentions(&tables[2], &["\\begin{table}"]);
    // ACL's page.
    let page = "\\documentclass[11pt,twocolumn]{article}\\textwidth16cm\\columnsep6mm\\usepackage{booktabs}";
    let log = compile(
        &workspace,
        &format!("{page}\\begin{{document}}{}\\end{{document}}", tables.concat()),
    );
    assert!(!log.contains("Overfull"), "{log}");
}

/// pdfLaTeX's log, after checking that it succeeded.
fn compile(workspace: &Workspace, source: &str) -> String {
    workspace.write("paper.tex", source);
    let mut command = Command::new("pdflatex");
    command.args(["-interaction=nonstopmode", "-halt-on-error", "paper"]);
    let output = command.current_dir(workspace.path("")).output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success() && workspace.path("paper.pdf").exists(), "{log}");
    log
}

#[test]
#[ignore = "needs chromium; `make test-all` runs it"]
fn the_page_sorts_filters_and_shows_markup_as_text_in_a_browser() {
    let workspace = with_markup();
    workspace.stdout(&["report", "--data", "posts.json"]);
    let probe = r#"<script>
        const $ = (selector) => document.querySelector(selector), seen = [document.title];
        const first = () => $(".sortable tbody tr").cells[1].textContent.slice(0, 4);
        seen.push(first());
        $(".sortable th.number").click();
        seen.push(first());
        $("[name=run]").selectedIndex = 1;
        $("[name=search]").value = "BOLD";
        $("[name=search]").dispatchEvent(new Event("input", { bubbles: true }));
        seen.push($("output").value, $(".errors tbody td:nth-child(2)").textContent, document.querySelectorAll("img, b").length);
        const plot = new DOMParser().parseFromString(decodeURIComponent($("figure a").href.split(",")[1]), "image/svg+xml");
        seen.push(plot.documentElement instanceof SVGSVGElement && plot.querySelectorAll("circle").length);
        const background = () => getComputedStyle(document.body).backgroundColor, light = background();
        $("button#theme").click();
        seen.push(light !== background());
        document.body.textContent = JSON.stringify(seen);
    </script></body>"#;
    let page = workspace.write(
        "probe.html",
        fs::read_to_string(workspace.path("report.html")).unwrap().replace("</body>", probe),
    );
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]);
    // Chromium's sandbox does not start for root.
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        browser.arg("--no-sandbox");
    }
    let dom = browser
        .arg(format!("--user-data-dir={}", workspace.path("profile").display()))
        .arg(page)
        .output()
        .unwrap()
        .stdout;
    let text = TEXT.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    assert_mentions(
        &String::from_utf8_lossy(&dom),
        &[&format!(r#"["harness report","othe","=1+1","1 wrong","{text}",0,2,true]"#)],
    );
}

#[test]
fn the_time_can_be_left_out_of_the_tables() {
    let workspace = with_markup();
    let table = |more: &[&str]| {
        workspace.stdout(&[&["leaderboard", "--format", "md", "--detailed"], more].concat())
    };
    let (with, without) = (table(&[]), table(&["--no-time"]));
    assert_mentions(&with, &[" Time |", " s |"]);
    assert!(without.contains(" CE |") && !without.contains("Time") && !without.contains(" s |"));
}
