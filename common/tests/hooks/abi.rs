//! Records, commands and identifiers as words.

use iotracer_common::abi::{
    Attribution, Begin, Bio, BioFlags, BioOp, CallFlags, CallKind, Command, DevT, Encode, Locate,
    Options, PathScope, PidTgid, Record, Scope, TaskComm, VERSION, WatchFlags, WatchKey,
    ioctl::{BadRequest, Message, Request, Start},
    ring::{header, parse_header},
};

fn encode(record: impl Into<Record>) -> (u8, Vec<u64>) {
    let mut words = Vec::new();
    (record.into().encode(|word| words.push(word)), words)
}

fn parse(kind: u8, words: &[u64]) -> Option<Record> {
    let mut parsed = None;
    Record::parse(kind, words, |record| parsed = Some(record))?;
    parsed
}

#[test]
fn fields_share_their_words_where_this_version_has_them() {
    assert_eq!(VERSION, 5);
    let begin =
        Begin { kind: CallKind::Sync, flags: CallFlags::DSYNC, detail: 7, ..Begin::default() };
    assert_eq!(encode(begin).1[2], 0x0000_0007_0000_0806);
    let (op, attribution, flags) = (BioOp::Discard, Attribution::Filesystem, BioFlags::FUA);
    let bio = Bio { op, attribution, flags, device: DevT::new(8, 1), ..Bio::default() };
    assert_eq!(encode(bio).1[4], 0x0080_0001_0000_0812);
}

#[test]
fn each_kind_of_record_has_one_length_and_survives_its_words() {
    // In the low bits of any word, 1 means something.
    let words: Vec<u64> = (1..=14).map(|index| index << 32 | 1).collect();
    for kind in 1..=20 {
        let parsed: Vec<_> = (0..=14).filter_map(|length| parse(kind, &words[..length])).collect();
        let [record] = parsed[..] else { panic!("{kind}") };
        let (encoded_kind, encoded) = encode(record);
        assert_eq!(parse(encoded_kind, &encoded), Some(record));
    }
    assert_eq!([parse(0, &[1]), parse(21, &[1])], [None, None]);
}

#[test]
fn an_unknown_kind_of_call_is_no_record() {
    let mut words = encode(Begin::default()).1;
    for (number, is_known) in [(CallKind::ALL.len() - 1, true), (CallKind::ALL.len(), false)] {
        words[2] = number as u64;
        assert_eq!(parse(Begin::KIND, &words).is_some(), is_known);
    }
}

#[test]
fn a_header_from_an_earlier_lap_is_not_taken_for_one() {
    let word = header(100, 0xabc, 5, 15);
    assert_eq!([100, 100 + 4096].map(|at| parse_header(word, at, 0xabc)), [Some((5, 15)), None]);
}

#[test]
fn requests_survive_their_message() {
    let start = Start {
        options: Options::ANY_FILE,
        scope: Scope::Metadata,
        rings: 2,
        data_words: 3,
        salt: 4,
    };
    let commands = [
        Command::FileKey(3),
        Command::WatchDevices(3),
        Command::GetFlags(WatchKey(8)),
        Command::SetFlags(WatchKey(8), WatchFlags::TREE | WatchFlags::PRIVATE_ANCHOR),
        Command::Invalidate,
        Command::SetRecorder,
        Command::PersistentKey(3),
        Command::WatchPath(3, PathScope::Private),
        Command::Locate(3, Locate::Depth),
    ];
    let others = [
        Request::Start(start),
        Request::AttachFile(3),
        Request::Classify(4),
        Request::Skipped,
        Request::HookName(5),
        Request::AttachFilesystems(6),
        Request::IsAttached(7),
    ];
    for request in commands.map(Request::Command).into_iter().chain(others) {
        assert_eq!(Request::decode(&request.encode()), Ok(request));
    }
    let subjects = commands
        .map(|command| command.try_map(|file| Ok::<_, ()>(file + 1)).unwrap().encode().subject);
    assert_eq!(subjects, [4, 4, 8, 8, 0, 0, 4, 4, 4]);
}

#[test]
fn a_message_that_means_nothing_is_refused() {
    let decode = |words: [u64; 4]| {
        let mut message = Message::default();
        message.0[..4].copy_from_slice(&words);
        Request::decode(&message).map(drop)
    };
    assert_eq!(decode([0, VERSION, 0, 2]), Ok(()));
    assert_eq!(decode([0, VERSION - 1, 0, 2]), Err(BadRequest::Version));
    for words in [[0, VERSION, 0, 3], [1, 99, 0, 0], [1, 7, 0, 3], [1, 8, 0, 3], [99, 0, 0, 0]] {
        assert_eq!(decode(words), Err(BadRequest::Invalid));
    }
}

#[test]
fn answers_survive_their_message() {
    let name = std::array::from_fn(|at| at as u8);
    assert_eq!((Message::from_name(&name).name(), Message::from_number(9).number()), (name, 9));
}

#[test]
fn identifiers_are_packed_as_the_kernel_does() {
    let device = DevT(259 << 20 | 0xf_0001);
    assert_eq!((device, device.to_string()), (DevT::new(259, 983_041), "259:983041".into()));
    assert_eq!([DevT::new(0, 0xf_ffff), DevT::new(1, 0)].map(DevT::is_anonymous), [true, false]);
    assert_eq!((PidTgid(7 << 32 | 9).tgid(), PidTgid(7 << 32 | 9).tid()), (7, 9));
    assert_eq!(&TaskComm::new(b"kworker/u16:0-flush").bytes(), b"kworker/u16:0-f\0");
}
