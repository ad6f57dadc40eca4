//! The text of other tools, which people take for a log.

/// What a command that reads events takes.
pub(super) const EXPECTED_INPUT: &str = "INPUT may be a trace from `iotracectl record`, or a \
    seven-field log from `iotracectl log`, whose lines are time;type;address;size;level;comm;pid";

/// What `line` seems to be a line of.
pub(super) fn recognize(line: &[u8]) -> Option<&'static str> {
    let line = str::from_utf8(line).ok()?.trim();
    let is_number = |text: &str| text.trim().parse::<u64>().is_ok();
    let words: Vec<_> = line.split_whitespace().collect();
    let is_device = |word: &str| word.split(',').count() == 2 && word.split(',').all(is_number);
    let has_result = line
        .rsplit_once(" = ")
        .is_some_and(|(call, _)| call.contains('(') && call.trim_end().ends_with(')'));
    Some(match words[..] {
        [device, cpu, _, _, _, _, ..] if is_device(device) && is_number(cpu) => "blkparse's output",
        ["fio", "version", _, "iolog"] => "fio's I/O log",
        [_, _, _, ..]
            if line.split(", ").count() == words.len() && line.split(',').all(is_number) =>
        {
            "one of fio's logs"
        }
        _ if has_result || line.ends_with("<unfinished ...>") => "strace's output",
        _ if line.starts_with("id,parent,time_ns,") => "the CSV of `iotracectl export`",
        _ if line == "{" || line.starts_with("{\"") => "JSON",
        _ => return None,
    })
}
