//! Finds the files of two runs that play the same part, although their paths differ.
//!
//! 1. The recorded directory is taken off each path.
//! 2. A path becomes a pattern: a `*` stands for each number, and for each word that looks made up.
//!    The files of one pattern are one group, unless both runs have just the same ones.
//! 3. Groups that are in only one run are paired by the longest end that just two of them share.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// `mkstemp` makes up so many characters.
const MIN_RANDOM_CHARS: usize = 6;

/// The files of each run, by their index, under a label.
pub(super) type Groups = BTreeMap<String, [Vec<usize>; 2]>;

/// Cuts a path into words and the single characters between them.
fn pieces(path: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut rest = path;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let length = rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()).max(first.len_utf8());
        let piece;
        (piece, rest) = rest.split_at(length);
        Some(piece)
    })
}

/// A word without the number at its end.
fn stem(word: &str) -> &str {
    word.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// The words of both runs.
struct Vocabulary<'a> {
    words: [FxHashSet<&'a str>; 2],
    /// For each run, the lengths of the words that the other lacks.
    own_lengths: [FxHashSet<usize>; 2],
    /// How many words of either run have each stem.
    stems: FxHashMap<&'a str, usize>,
}

impl<'a> Vocabulary<'a> {
    fn new(paths: &[Vec<&'a str>; 2]) -> Self {
        let words =
            paths.each_ref().map(|run| FxHashSet::from_iter(run.iter().copied().flat_map(pieces)));
        let own_lengths =
            [0, 1].map(|run| words[run].difference(&words[1 - run]).map(|it| it.len()).collect());
        let mut stems = FxHashMap::default();
        words.iter().flatten().for_each(|word| *stems.entry(stem(word)).or_default() += 1);
        Self { words, own_lengths, stems }
    }

    /// What stays of a word from run to run, and whether more follows.
    fn constant_part(&self, run: usize, word: &'a str) -> (&'a str, bool) {
        let (stem, is_shared) = (stem(word), self.words[1 - run].contains(word));
        let has_digit = |text: &str| text.contains(|character: char| character.is_ascii_digit());
        if stem != word && !has_digit(stem) && self.stems[stem] > if is_shared { 2 } else { 1 } {
            return (stem, true);
        }
        let is_random =
            word.len() >= MIN_RANDOM_CHARS && self.own_lengths[1 - run].contains(&word.len());
        if stem.is_empty() || (!is_shared && (is_random || has_digit(word))) {
            ("", true)
        } else {
            (word, false)
        }
    }

    fn pattern(&self, run: usize, path: &'a str) -> String {
        let mut pattern = String::new();
        for (constant, varies) in pieces(path).map(|word| self.constant_part(run, word)) {
            pattern.push_str(constant);
            match pattern.strip_suffix("*-") {
                // The parts of a date or a UUID.
                Some(_) if varies => _ = pattern.pop(),
                _ if varies => pattern.push('*'),
                _ => {}
            }
        }
        pattern
    }
}

/// A path without the directory that all the `recorded` ones are in or are.
fn relative<'a>(path: &'a str, recorded: &[String]) -> &'a str {
    let is_root =
        |root: &&str| recorded.iter().all(|it| std::path::Path::new(it).starts_with(root));
    let root = path.rmatch_indices('/').map(|(slash, _)| &path[..slash]).find(is_root);
    root.filter(|root| !root.is_empty() && !recorded.is_empty())
        .map_or(path, |root| &path[root.len() + 1..])
}

/// Pairs the groups that only one run has.
fn pair_by_ends(groups: &mut Groups) {
    let lonely = |groups: &Groups| -> Vec<(String, usize)> {
        let sides =
            groups.iter().map(|(label, files)| (label, files.iter().position(Vec::is_empty)));
        sides.filter_map(|(label, empty)| Some((label.clone(), 1 - empty?))).collect()
    };
    let deepest = lonely(groups).iter().map(|it| it.0.split('/').count()).max().unwrap_or(0);
    for depth in (1..=deepest).rev() {
        let (lonely, mut by_end) = (lonely(groups), BTreeMap::<_, [Vec<_>; 2]>::new());
        for (label, run) in &lonely {
            by_end.entry(Vec::from_iter(label.rsplit('/').take(depth))).or_default()[*run]
                .push(label);
        }
        for [old, new] in by_end.into_values() {
            if let ([old], [new]) = (&old[..], &new[..])
                && let Some([files, _]) = groups.remove(*old)
            {
                groups.entry((*new).clone()).or_default()[0] = files;
            }
        }
    }
}

/// Each run is given as its files' paths and the paths that were recorded.
pub(super) fn group(runs: [(Vec<&str>, &[String]); 2]) -> Groups {
    let paths = runs.map(|(paths, recorded)| {
        // A sync of the recorded directory itself is on no file in it.
        let is_root = |path: &str| matches!(recorded, [root] if root == path && paths.len() > 1);
        Vec::from_iter(
            paths.iter().map(|&path| if is_root(path) { "." } else { relative(path, recorded) }),
        )
    });
    let (vocabulary, mut patterns, mut groups) =
        (Vocabulary::new(&paths), Groups::new(), Groups::new());
    for (run, paths) in paths.iter().enumerate() {
        for (index, path) in paths.iter().enumerate() {
            patterns.entry(vocabulary.pattern(run, path)).or_default()[run].push(index);
        }
    }
    for (pattern, files) in patterns {
        let [old, new] =
            [0, 1].map(|run| BTreeSet::from_iter(files[run].iter().map(|&it| paths[run][it])));
        let is_same = old == new;
        for (run, index) in
            [0, 1].into_iter().flat_map(|run| files[run].iter().map(move |&it| (run, it)))
        {
            let label = if is_same { paths[run][index] } else { &pattern };
            groups.entry(label.into()).or_default()[run].push(index);
        }
    }
    pair_by_ends(&mut groups);
    groups
}
