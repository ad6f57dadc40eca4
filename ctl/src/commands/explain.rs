//! `iotracectl explain`.

use super::{arguments, input, print_json};
use anyhow::Result;
use clap::Args;
use iotracer_analysis::{Explanation, Question};
use std::{io, time::Duration};

#[derive(Debug, Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    input: input::Arguments,

    /// Only the call with this id
    #[arg(long)]
    id: Option<u64>,

    /// Only calls that took at least so long: seconds, or such as 10ms
    #[arg(long, value_name = "D", value_parser = arguments::duration)]
    slower: Option<Duration>,

    /// How many calls at most
    #[arg(long, value_name = "N", default_value_t = Question::default().limit)]
    limit: usize,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub(crate) fn run(&self) -> Result<()> {
        let mut question = Question::default();
        (question.id, question.limit) = (self.id, self.limit);
        question.slower = self.slower.unwrap_or_default();
        let explanation = Explanation::from_input(self.input.open()?, &question)?;
        if self.json {
            return print_json(&explanation);
        }
        Ok(explanation.write_text(&mut io::stdout().lock())?)
    }
}
