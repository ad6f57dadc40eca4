//! Folded stacks, which flame graphs are drawn from: a line for each, with its weight.

use super::profile::{self, Weight};
use anyhow::Result;
use iotracer_display::units::printable;
use iotracer_trace::input::{Input, Summary};
use std::{collections::BTreeMap, io::Write};

pub(super) fn write(input: Input, weight: Weight, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let (profile, summary) = profile::read(input)?;
    let mut stacks = BTreeMap::<_, u64>::new();
    for (site, weights) in profile.sites() {
        let sum = stacks
            .entry(summary.names.text_numbered(site.stack.0).unwrap_or_default())
            .or_default();
        *sum = sum.saturating_add(weight.of(weights));
    }
    for (stack, sum) in stacks.into_iter().filter(|stack| stack.1 > 0) {
        writeln!(out, "{} {sum}", printable(stack))?;
    }
    Ok(summary)
}
