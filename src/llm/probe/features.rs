//! The hidden states that describe an item.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use half::f16;
use serde::Serialize;

use crate::engine::{Cached, Lookup, Passage, Token};
use crate::evidence::View;
use crate::llm::planner::{Asked, Planner, Window};
use crate::llm::stream::{Gather, stream};

/// A place in a prompt whose state is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The mean over the item's own text.
    Text,
    /// The mean over what follows that, up to the first answer.
    Tail,
    /// Where the model would begin its answer to this question.
    Answer(usize),
}

/// What describes an item.
pub struct Features {
    /// By view, its states place after place, averaged over personas and rotations.
    pub views: Vec<(View, Vec<f32>)>,
    /// The tokens of its prompts, counted in full.
    pub tokens: u64,
    /// The time that its states took to compute, now or when they were cached.
    pub seconds: f64,
}

impl Features {
    /// The mean of its views. For a linear head, that is the same as averaging their log-odds.
    pub fn mean(&self) -> Vec<f32> {
        mean(&Vec::from_iter(self.views.iter().map(|(_, values)| &values[..]))).collect()
    }
}

/// By view and place, an item's state for each persona and rotation.
type States<'a> = BTreeMap<View, BTreeMap<Place, Vec<&'a [f16]>>>;

struct Reader<'a, 'out> {
    planner: &'a Planner<'a>,
    layer: usize,
    dump: Option<&'a mut (dyn Write + 'out)>,
    take: &'a mut dyn FnMut(usize, Features) -> Result<()>,
}

/// Gives `take` the index and the features of each of the planner's items, in any order.
pub fn read<'out>(
    planner: &Planner<'_>,
    engine: &mut Cached<'_>,
    layer: usize,
    dump: Option<&mut (dyn Write + 'out)>,
    take: &mut dyn FnMut(usize, Features) -> Result<()>,
) -> Result<()> {
    stream(planner, engine, &|_, _, _| true, &mut Reader { planner, layer, dump, take })
}

impl Reader<'_, '_> {
    /// Every place in the window, with the way of asking that it belongs to and what to compute.
    fn passages<'w>(&self, window: &'w Window) -> (Vec<(&'w Asked, Place)>, Vec<Passage>) {
        // Only a diffusion model that does not shift predicts an answer at the answer's own place.
        let before = usize::from(self.planner.format.diffusion.is_none_or(|model| model.shift));
        let of_asked = |asked: &'w Asked| {
            let tokens = |query: usize| &window.queries[asked.queries.start + query].tokens;
            let text = asked.slots.first().map(|first| {
                let tail = asked.text.end.min(first.position - 1)..first.position;
                [(Place::Text, first.query, asked.text.clone()), (Place::Tail, first.query, tail)]
            });
            let answers = asked.slots.iter().map(|slot| {
                let row = slot.position - before;
                (Place::Answer(slot.question), slot.query, row..row + 1)
            });
            let places = text.into_iter().flatten().chain(answers).map(|(place, query, span)| {
                let span = [span.start as u32, span.end as u32];
                ((asked, place), Passage { tokens: tokens(query).clone(), span })
            });
            places.collect::<Vec<_>>()
        };
        window.asked.iter().flat_map(of_asked).unzip()
    }

    fn dump(
        &mut self,
        asked: &Asked,
        place: Place,
        passage: &Passage,
        state: &[f16],
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            item: &'a str,
            view: View,
            place: &'a str,
            tokens: &'a [Token],
            span: [u32; 2],
            layer: usize,
            state: Vec<f32>,
        }
        let (job, Some(out)) = (self.planner.job, &mut self.dump) else { return Ok(()) };
        let line = Line {
            item: &job.items[asked.item].id,
            view: asked.asking.view,
            place: match place {
                Place::Text => "text",
                Place::Tail => "tail",
                Place::Answer(question) => &job.task.questions[question].name,
            },
            tokens: &passage.tokens,
            span: passage.span,
            layer: self.layer,
            state: state.iter().map(|value| value.to_f32()).collect(),
        };
        writeln!(out, "{}", serde_json::to_string(&line)?).context("cannot write --dump-queries")
    }
}

impl Gather for Reader<'_, '_> {
    type Value = f16;

    fn look_up(&self, engine: &mut Cached<'_>, window: &Window) -> Result<(Lookup<f16>, u64)> {
        let (_, passages) = self.passages(window);
        let lookup = engine.look_up_states(&passages, self.layer)?;
        let tokens = engine.cost(&passages, &lookup);
        Ok((lookup, tokens))
    }

    fn record(
        &mut self,
        engine: &mut Cached<'_>,
        window: Window,
        lookup: Lookup<f16>,
    ) -> Result<()> {
        let (places, passages) = self.passages(&window);
        let states = engine.complete_states(&passages, self.layer, lookup)?;
        let mut items: BTreeMap<usize, (States<'_>, u64, f64)> = BTreeMap::new();
        for ((&(asked, place), passage), state) in places.iter().zip(&passages).zip(&states) {
            self.dump(asked, place, passage, &state.0)?;
            let (found, tokens, seconds) = items.entry(asked.item).or_default();
            found.entry(asked.asking.view).or_default().entry(place).or_default().push(&state.0);
            if matches!(place, Place::Answer(_)) {
                *tokens += passage.tokens.len() as u64;
            }
            *seconds += state.1;
        }
        items.into_iter().try_for_each(|(item, (found, tokens, seconds))| {
            let views = found
                .iter()
                .map(|(&view, places)| (view, places.values().flat_map(|own| mean(own)).collect()));
            (self.take)(item, Features { views: views.collect(), tokens, seconds })
        })
    }
}

fn mean<T: Copy + Into<f32>>(states: &[&[T]]) -> impl Iterator<Item = f32> {
    let sum = |at: usize| states.iter().map(|state| state[at].into()).sum::<f32>();
    (0..states[0].len()).map(move |at| sum(at) / states.len() as f32)
}
