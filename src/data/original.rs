//! A data file's own rows, kept so that they can be written back with more columns.

use anyhow::Result;
use indexmap::IndexSet;

use super::columns::Field;
use super::items::Items;
use super::table::{Cell, Reader};

/// Every row below the header that is not blank, in the file's order.
#[derive(Default)]
pub struct Original {
    /// Each column's name, and how many columns before it have the same.
    names: IndexSet<(String, usize)>,
    /// For each column of the current header, its index in `names`.
    places: Vec<usize>,
    /// Each row's cells, with the index of its item unless it is of another split.
    rows: Vec<(Option<usize>, Vec<Cell>)>,
    /// The id of each item that `rows` refers to.
    pub(super) ids: Vec<String>,
}

impl Original {
    /// The header and rows with the `added` columns appended, whose cells `cells` gives for an
    /// item's id. If the file already has an added name, a number is appended to the new one.
    pub fn extended(
        self,
        added: &[String],
        cells: impl Fn(&str) -> Vec<Cell>,
    ) -> (Vec<String>, Vec<Vec<Cell>>) {
        let mut header: Vec<String> = self.names.into_iter().map(|(name, _)| name).collect();
        let own = header.len();
        for name in added {
            let mut names =
                std::iter::once(name.clone()).chain((2..).map(|n| format!("{name}_{n}")));
            let free = names.find(|name| !header.contains(name));
            header.extend(free);
        }
        let rows = self.rows.into_iter().map(|(item, mut row)| {
            row.resize(own, Cell::Empty);
            row.extend(item.into_iter().flat_map(|at| cells(&self.ids[at])));
            row.resize(header.len(), Cell::Empty);
            row
        });
        let rows = rows.collect();
        (header, rows)
    }
}

/// Reads items, and copies their rows on the way.
pub(super) struct Copying<'a, 'b>(pub &'a mut Items<'b>, pub &'a mut Original);

impl Reader for Copying<'_, '_> {
    fn fit(&self, names: &[String]) -> usize {
        self.0.fit(names)
    }

    fn wanted(&self) -> String {
        self.0.wanted()
    }

    fn header(&mut self, names: &[String]) -> Result<Vec<usize>> {
        let place = |(at, name): (usize, &String)| {
            let copies = names[..at].iter().filter(|earlier| *earlier == name).count();
            self.1.names.insert_full((name.clone(), copies)).0
        };
        self.1.places = names.iter().enumerate().map(place).collect();
        self.0.header(names)
    }

    fn row(&mut self, key: Option<&str>, cells: Vec<Cell>) -> Result<()> {
        let Original { names, places, rows, .. } = &mut *self.1;
        // A record's key in a JSON object is its id, unless a column holds that.
        let id = key.filter(|_| !self.0.has(Field::Id));
        let id = id.map(|key| (names.insert_full(("id".into(), 0)).0, Cell::Text(key.into())));
        let mut row = vec![Cell::Empty; names.len()];
        let placed = places.iter().copied().zip(cells.iter().cloned()).chain(id);
        placed.for_each(|(place, cell)| row[place] = cell);
        self.0.row(key, cells)?;
        rows.push((self.0.latest(), row));
        Ok(())
    }
}
