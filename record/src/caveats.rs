//! What a recording knows that it has not seen, as the sentences that its trace keeps.

use iotracer_display::units::count;

const MAX_CAVEATS: usize = 100;

/// Each sentence once, in the order of their arising.
#[derive(Default)]
pub(crate) struct Caveats {
    all: Vec<String>,
    /// How many of those have been taken.
    taken: usize,
    /// How often there was no room for one more.
    dropped: u64,
}

impl Caveats {
    pub(crate) fn add(&mut self, caveat: String) {
        if self.all.contains(&caveat) {
            return;
        }
        if self.all.len() < MAX_CAVEATS { self.all.push(caveat) } else { self.dropped += 1 }
    }

    /// Those that have arisen since the last time.
    pub(crate) fn take_new(&mut self) -> Vec<String> {
        let mut new = self.all[std::mem::replace(&mut self.taken, self.all.len())..].to_vec();
        if let dropped @ 1.. = std::mem::take(&mut self.dropped) {
            new.push(format!("up to {} more caveats are left out", count(dropped)));
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_given_once_and_those_without_room_are_counted() {
        let mut caveats = Caveats::default();
        ["a", "b", "a"].into_iter().for_each(|text| caveats.add(text.into()));
        assert_eq!(caveats.take_new(), ["a", "b"]);
        caveats.add("b".into());
        (0..MAX_CAVEATS).for_each(|number| caveats.add(number.to_string()));
        let new = caveats.take_new();
        assert_eq!((&*new[0], new.len()), ("0", MAX_CAVEATS - 1));
        assert_eq!(new[MAX_CAVEATS - 2], "up to 2 more caveats are left out");
    }
}
