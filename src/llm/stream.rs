//! Streams a job's windows through the engine, so that memory does not grow with the data.

use std::sync::mpsc;

use anyhow::Result;

use super::planner::{Planner, Wanted, Window};
use crate::engine::{Cached, Lookup};

/// Takes what it needs from each window: log-probabilities, or hidden states.
pub trait Gather {
    type Value: Clone;

    /// What the cache knows about the window, and how many tokens the rest will take.
    fn look_up(
        &self,
        engine: &mut Cached<'_>,
        window: &Window,
    ) -> Result<(Lookup<Self::Value>, u64)>;

    /// Computes the rest, and uses all of it.
    fn record(
        &mut self,
        engine: &mut Cached<'_>,
        window: Window,
        lookup: Lookup<Self::Value>,
    ) -> Result<()>;
}

/// Gives every window to `gather`. Every prompt is tokenized and checked before the first is
/// computed.
pub fn stream(
    planner: &Planner<'_>,
    engine: &mut Cached<'_>,
    wanted: Wanted<'_>,
    gather: &mut impl Gather,
) -> Result<()> {
    let (progress, item_count) = (planner.job.progress, planner.job.items.len());
    let (mut first_pending, mut later_starts, mut cost) = (None, Vec::new(), 0);
    let mut next_start = 0;
    let windows = std::iter::from_fn(|| {
        let start = next_start;
        let window = (start < item_count).then(|| planner.window(start, wanted))?;
        next_start = window.as_ref().map_or(item_count, |(_, end)| *end);
        Some(window.map(|(window, _)| (start, window)))
    });
    for_each_prefetched(windows, |(start, window)| {
        let (lookup, tokens) = gather.look_up(engine, &window)?;
        cost += tokens;
        if lookup.is_complete() {
            return gather.record(engine, window, lookup);
        }
        match first_pending {
            Some(_) => later_starts.push(start),
            None => first_pending = Some(window),
        }
        engine.prepare()
    })?;
    if let Some(first) = first_pending {
        progress.begin(&format!("Computing {cost} tokens"), cost);
        // Later windows are tokenized again, which bounds the memory.
        let later = later_starts.into_iter().map(|start| Ok(planner.window(start, wanted)?.0));
        for_each_prefetched(std::iter::once(Ok(first)).chain(later), |window| {
            let (lookup, _) = gather.look_up(engine, &window)?;
            gather.record(engine, window, lookup)
        })?;
    }
    progress.end();
    Ok(())
}

/// Gives each of the `values` to `consume`, while another thread produces the next.
fn for_each_prefetched<T: Send>(
    mut values: impl Iterator<Item = Result<T>> + Send,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(0);
        scope.spawn(move || values.all(|value| sender.send(value).is_ok()));
        receiver.into_iter().try_for_each(|value| consume(value?))
    })
}
