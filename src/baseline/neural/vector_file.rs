//! Reads word vectors from the text files of GloVe and fastText: plain, `.gz` or in a `.zip`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use zip::ZipArchive;

pub type Vectors = FxHashMap<String, Arc<[f32]>>;

/// Splits `path` into a file on disk and, for a path such as `glove.zip/200d.txt`, the member of
/// that archive.
pub fn locate(path: &Path) -> (&Path, Option<&str>) {
    let archive = path.ancestors().skip(1).find(|above| above.is_file());
    (archive.unwrap_or(path), archive.and_then(|archive| path.strip_prefix(archive).ok()?.to_str()))
}

/// The vectors of the `wanted` words that the file has. Its other lines are not parsed.
pub fn read(path: &Path, wanted: &FxHashSet<&str>) -> Result<Vectors> {
    let read = || {
        let (on_disk, member) = locate(path);
        let file = File::open(on_disk)?;
        match on_disk.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => parse(flate2::read::MultiGzDecoder::new(file), wanted),
            Some("zip") => {
                let mut archive = ZipArchive::new(BufReader::new(file))?;
                let only = (archive.len() == 1).then_some(0);
                let Some(index) = member.map_or(only, |name| archive.index_for_name(name)) else {
                    let names: Vec<_> = archive.file_names().collect::<Result<_, _>>()?;
                    let (zip, names) = (on_disk.display(), names.join(", "));
                    bail!("name one of its files, as {zip}/NAME: {names}");
                };
                parse(archive.by_index(index)?, wanted)
            }
            _ => parse(file, wanted),
        }
    };
    read().with_context(|| format!("cannot read word vectors from {}", path.display()))
}

fn parse(source: impl Read, wanted: &FxHashSet<&str>) -> Result<Vectors> {
    let (mut vectors, mut width) = (Vectors::default(), None);
    for (line, number) in BufReader::with_capacity(1 << 20, source).lines().zip(1..) {
        let line = line.context("it must be a text file, not fastText's binary format")?;
        let Some((word, numbers)) = line.trim_end().split_once(' ') else { continue };
        // fastText opens with the counts of words and dimensions.
        let header = number == 1 && word.parse::<u64>().is_ok() && !numbers.contains(' ');
        if header || !wanted.contains(word) || vectors.contains_key(word) {
            continue;
        }
        let entry = |text: &str| text.parse::<f32>().ok().filter(|value| value.is_finite());
        let vector: Option<Vec<f32>> = numbers.split(' ').map(entry).collect();
        let vector =
            vector.with_context(|| format!("line {number} is not a word followed by numbers"))?;
        let (count, usual) = (vector.len(), *width.get_or_insert(vector.len()));
        ensure!(count == usual, "line {number} has {count} numbers, and earlier lines {usual}");
        vectors.insert(word.to_owned(), vector.into());
    }
    ensure!(!vectors.is_empty(), "it has none of the words of the texts");
    Ok(vectors)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const GLOVE: &str = "sun 1 2\nskipped x y\nniño -0.5 1e-1\nsun 9 9\n";

    fn words() -> FxHashSet<&'static str> {
        ["sun", "niño", "absent", "12"].into_iter().collect()
    }

    #[test]
    fn every_usual_form_gives_the_wanted_words_only() {
        let folder = tempfile::tempdir().unwrap();
        let create = |name: &str| File::create(folder.path().join(name)).unwrap();
        create("glove.txt").write_all(GLOVE.as_bytes()).unwrap();
        let mut gz = flate2::write::GzEncoder::new(create("fast.vec.gz"), Default::default());
        write!(gz, "12 2\n{}", GLOVE.replace('\n', " \r\n")).unwrap();
        gz.finish().unwrap();
        for (name, members) in [("one.zip", &["a.txt"][..]), ("two.zip", &["a.txt", "b.txt"])] {
            let mut zip = zip::ZipWriter::new(create(name));
            for member in members {
                zip.start_file(*member, zip::write::SimpleFileOptions::default()).unwrap();
                zip.write_all(GLOVE.as_bytes()).unwrap();
            }
            zip.finish().unwrap();
        }
        let expected =
            [("sun".to_owned(), [1.0, 2.0].into()), ("niño".to_owned(), [-0.5, 0.1].into())];
        for name in ["glove.txt", "fast.vec.gz", "one.zip", "two.zip/b.txt"] {
            let found = read(&folder.path().join(name), &words()).unwrap();
            assert_eq!(found, Vectors::from_iter(expected.clone()), "{name}");
        }
        let unclear = read(&folder.path().join("two.zip"), &words()).unwrap_err();
        assert!(format!("{unclear:#}").contains("a.txt, b.txt"));
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text: &str| parse(text.as_bytes(), &words()).unwrap_err().to_string();
        assert!(error("sun 1 2\nniño 1\n").starts_with("line 2 has 1 numbers"));
        assert!(error("sun 1 NaN\n").starts_with("line 1 is not"));
        assert!(error("moon 1 2\n").contains("none of the words"));
    }
}
