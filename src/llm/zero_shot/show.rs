//! The queries about one item, as text.

use std::fmt::Write;

use anyhow::Result;

use crate::data::Job;
use crate::engine::shared_prefix;
use crate::llm::planner::Planner;
use crate::model::Format;
use crate::prompt::Prompt;

/// Exactly what a run would have the model read for the job's one item, with token counts.
pub fn show(job: &Job<'_>, prompt: &Prompt, format: &Format) -> Result<String> {
    let (item, task, vocabulary) = (&job.items[0], job.task, &format.vocabulary);
    if item.translation.is_none() && prompt.settings.uses_translations() {
        let next = match crate::llm::translate::is_wanted(job, prompt, false) {
            true => "A run would make one, and ask the same about it",
            false => "So its original stands alone",
        };
        job.progress
            .note(&format!("This item has no translation. {next}. --translations gives one."));
    }
    if prompt.settings.think > 0 {
        job.progress.note("A run puts what the model thinks before the reply. Here that is empty.");
    }
    let planner = Planner::new(job, std::slice::from_ref(prompt), format)?;
    let (window, _) = planner.window(0, &|_, _, _| true)?;
    let (mut text, mut shown) = (String::new(), Vec::<&[_]>::new());
    for asked in &window.asked {
        let persona = asked.asking.persona.map(|at| format!(", annotator {}", at + 1));
        for slots in asked.slots.chunk_by(|a, b| a.query == b.query) {
            let tokens = &window.queries[asked.queries.start + slots[0].query].tokens;
            let shared = shown.iter().map(|earlier| shared_prefix(earlier, tokens)).max();
            let names: Vec<&str> =
                slots.iter().map(|slot| &task.questions[slot.question].name[..]).collect();
            writeln!(
                text,
                "=== item {}, {}{}, {}: {} tokens, {} shared with a prompt above\n{}",
                item.id,
                asked.asking.view.name(),
                persona.as_deref().unwrap_or_default(),
                names.join(", "),
                tokens.len(),
                shared.filter(|_| format.diffusion.is_none()).unwrap_or(0),
                vocabulary.decode(tokens)?
            )?;
            for slot in slots {
                let question = &task.questions[slot.question];
                let names = question.option_names(&task.subtasks[question.subtask]);
                for (name, answer) in names.iter().zip(&slot.answers) {
                    writeln!(text, "--- {name}: {:?} {answer:?}", vocabulary.decode(answer)?)?;
                }
            }
            shown.push(tokens);
        }
    }
    Ok(text)
}
