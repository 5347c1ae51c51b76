//! Coordinate descent over a question's options, in time linear in their number.

/// What stands against an option: a log-probability, and the option that it belongs to.
pub type Rival = (f64, usize);

/// No option at all.
pub const NO_RIVAL: Rival = (f64::NEG_INFINITY, usize::MAX);

/// The stronger of two options.
pub fn strongest(a: Rival, b: Rival) -> Rival {
    if b.0 >= a.0 { b } else { a }
}

/// Two options taken together.
pub fn together(a: Rival, b: Rival) -> Rival {
    let (high, low) = (a.0.max(b.0), a.0.min(b.0));
    (if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }, NO_RIVAL.1)
}

/// Asks `choose` how far to shift each of the first `count` options, in turn. It gets the option
/// and, for each row, the option's value and the `join` of the others, with earlier shifts applied.
pub fn shifts(
    rows: &[Vec<f64>],
    count: usize,
    join: fn(Rival, Rival) -> Rival,
    mut choose: impl FnMut(usize, &[(f64, Rival)]) -> f64,
) -> Vec<f64> {
    let suffixes = |row: &Vec<f64>| {
        let mut after = vec![NO_RIVAL; row.len()];
        (1..row.len()).rev().for_each(|at| after[at - 1] = join((row[at], at), after[at]));
        after
    };
    let after: Vec<Vec<Rival>> = rows.iter().map(suffixes).collect();
    let mut before = vec![NO_RIVAL; rows.len()];
    let shift = |option: usize| {
        let standing = |at: usize| (rows[at][option], join(before[at], after[at][option]));
        let shift = choose(option, &(0..rows.len()).map(standing).collect::<Vec<_>>());
        for (before, row) in before.iter_mut().zip(rows) {
            *before = join(*before, (row[option] + shift, option));
        }
        shift
    };
    (0..count).map(shift).collect()
}
