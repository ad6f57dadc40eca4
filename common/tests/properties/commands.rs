use iotracer_common::tree::{
    command::{CommandError, LogCommand, RootCommand},
    limits::{COMMAND_BYTES, EVENTS_PER_LOG, PATH_BYTES},
};
use proptest::prelude::*;

fn add(path: &str, max_events: Option<usize>) -> Result<RootCommand<'_>, CommandError> {
    Ok(RootCommand::Add { path: path.as_bytes(), max_events })
}

#[test]
fn only_a_last_word_of_digits_after_a_path_is_a_count() {
    for (line, expected) in [
        ("add /f", add("/f", None)),
        ("add /f 007\n", add("/f", Some(7))),
        ("add /a b", add("/a b", None)),
        ("add /log 1 2", add("/log 1", Some(2))),
        ("add /f -1", add("/f -1", None)),
        ("add /f 1k", add("/f 1k", None)),
        ("add 123", add("123", None)),
        ("remove /log 1", Ok(RootCommand::Remove { path: b"/log 1" })),
    ] {
        assert_eq!(RootCommand::parse(line.as_bytes()), expected, "{line}");
    }
}

#[test]
fn limits_are_exact() {
    let error = |line: String| RootCommand::parse(line.as_bytes()).err();
    assert_eq!(error(format!("add f {EVENTS_PER_LOG}")), None);
    assert_eq!(
        error(format!("add f {}", EVENTS_PER_LOG + 1)),
        Some(CommandError::ExcessiveCapacity)
    );
    assert_eq!(error("add f 18446744073709551617".into()), Some(CommandError::ExcessiveCapacity));
    assert_eq!(error("add f 0".into()), Some(CommandError::ZeroCapacity));
    assert_eq!(error(format!("add {}", "p".repeat(PATH_BYTES))), None);
    assert_eq!(error(format!("add p{}", "p".repeat(PATH_BYTES))), Some(CommandError::TooLong));
    assert_eq!(error(format!("{:COMMAND_BYTES$}", "add p")), None);
    assert_eq!(error(format!("{:COMMAND_BYTES$} ", "add p")), Some(CommandError::TooLong));
}

#[test]
fn a_log_takes_its_four_words_and_nothing_else() {
    let parse = |line: &str| LogCommand::parse(line.as_bytes());
    assert_eq!(
        ["start", " stop\r\n", "reset\n", "timereset"].map(parse),
        [LogCommand::Start, LogCommand::Stop, LogCommand::Reset, LogCommand::TimeReset].map(Ok)
    );
    assert_eq!(["", "sto", "stopp", "Stop", "stop 1"].map(parse), [Err(CommandError::Unknown); 5]);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn any_path_survives_with_an_explicit_count(
        path in "[^\\s\0]([^\0]{0,40}[^\\s\0])?",
        count in 1..=EVENTS_PER_LOG,
        before in "[ \t]{0,3}",
        after in "[ \t]{0,3}\r?\n?",
    ) {
        let line = format!("{before}add {path} {count}{after}");
        prop_assert_eq!(RootCommand::parse(line.as_bytes()), add(&path, Some(count)));
    }

    #[test]
    fn whatever_is_accepted_has_a_usable_path(
        verb in "(add|remove)[ \t]?",
        rest in prop::collection::vec(any::<u8>(), 0..20),
    ) {
        let line = [verb.as_bytes(), &rest].concat();
        if let Ok(RootCommand::Add { path, .. } | RootCommand::Remove { path }) =
            RootCommand::parse(&line)
        {
            prop_assert!(!path.is_empty() && !path.contains(&0) && path == path.trim_ascii());
        }
    }
}
