//! `iotracectl export`.

use super::arguments::usage;
use super::input;
use anyhow::Result;
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use iotracer_export::{FORMATS, Format, Output, Weight, output_file::write_whole};
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

#[derive(Debug, Args)]
pub(crate) struct Export {
    #[command(flatten)]
    input: input::Arguments,

    /// What to convert it to
    #[arg(long, value_parser = formats())]
    format: Format,

    /// What pprof and folded weigh stacks by [default: time]
    #[arg(long, value_parser = weights())]
    weight: Option<Weight>,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let values = FORMATS.iter().map(|format| PossibleValue::new(format.name).help(format.help));
    PossibleValuesParser::new(values).try_map(|name| Format::named(&name).ok_or("no such format"))
}

fn weights() -> impl TypedValueParser<Value = Weight> {
    let named = |name: String| Weight::ALL.into_iter().find(|weight| weight.name() == name);
    PossibleValuesParser::new(Weight::ALL.map(Weight::name))
        .try_map(move |name| named(name).ok_or("no such weight"))
}

impl Export {
    pub(crate) fn run(&self) -> Result<()> {
        if self.weight.is_some() && !matches!(self.format.output, Output::Stacks { .. }) {
            return Err(usage("--weight is for the formats of stacks, pprof and folded".into()));
        }
        let (input, output) = (self.input.open()?.with_warnings(), self.output.as_deref());
        input.check_output(output)?;
        match self.format.output {
            Output::Files { what, write } => {
                let unnamed = || usage(format!("{what} is several files; name it with -o"));
                write(input, output.filter(|output| *output != "-").ok_or_else(unnamed)?).map(drop)
            }
            Output::Binary(_) | Output::Stacks { is_text: false, .. }
                if output.is_none() && io::stdout().is_terminal() =>
            {
                Err(usage("this format is not text; name a file with -o".into()))
            }
            Output::Stacks { write, .. } => write_whole(output, |out| {
                write(input, self.weight.unwrap_or_default(), out).map(drop)
            }),
            Output::Text(write) | Output::Binary(write) => {
                write_whole(output, |out| write(input, out).map(drop))
            }
        }
    }
}
