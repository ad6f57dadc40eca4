// SPDX-License-Identifier: GPL-2.0-or-later

//! How user space reaches the hooks in the module: by one `ioctl` on `/dev/iotracer`. The rings are
//! mapped from the same file.

use super::{Command, Options, RawCommand, Scalar, Scope, VERSION};

/// `_IOWR('i', 0xa0, Message)`.
pub const NUMBER: u32 = 0xc080_69a0;

/// The argument of the `ioctl`: a [`Request`] going in, and its answer coming out. Its size and the
/// place of the version never change, so that builds which differ can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Message(pub [u64; 16]);

/// A file descriptor of the calling process.
pub type Descriptor = u64;

/// What a recording starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    /// How the hooks behave.
    pub options: Options,
    /// Which calls to hook.
    pub scope: Scope,
    /// How many rings there are.
    pub rings: u64,
    /// The words of data in each.
    pub data_words: u64,
    /// What the headers of records are salted with.
    pub salt: u64,
}

/// What the `ioctl` is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Attaches the hooks that do not depend on a filesystem. It comes first, and only once.
    Start(Start),
    /// Carries out a command.
    Command(Command<Descriptor>),
    /// Hooks the operations of files like this one.
    AttachFile(Descriptor),
    /// Answers with the [`Completion`](super::Completion) of the `ki_complete` at that address.
    Classify(u64),
    /// Answers how often the kernel has skipped a hook.
    Skipped,
    /// Answers with the name of the hook at that index, or fails with `ENOENT`.
    HookName(u64),
    /// Hooks the functions of some filesystems: a bit for each index in the table of filesystems.
    AttachFilesystems(u64),
    /// Answers 1 if all that is wanted of the `file_operations` at that address is hooked, else 0.
    IsAttached(u64),
    /// Answers with the name of the kernel's function that has that address in it.
    FunctionName(u64),
    /// Detaches the hooks. The rings stay mapped.
    Stop,
}

/// Why a message is no [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRequest {
    /// It is from a build with another [`VERSION`].
    Version,
    /// It means nothing.
    Invalid,
}

impl Request {
    /// The request as a message.
    pub fn encode(self) -> Message {
        match self {
            Self::Start(Start { options, scope, rings, data_words, salt }) => {
                Message::of(&[0, VERSION, options.bits(), scope as u64, rings, data_words, salt])
            }
            Self::Command(command) => {
                let RawCommand { opcode, subject, value } = command.encode();
                Message::of(&[1, opcode, subject, value])
            }
            Self::AttachFile(file) => Message::of(&[2, file]),
            Self::Classify(callback) => Message::of(&[3, callback]),
            Self::Skipped => Message::of(&[4]),
            Self::HookName(index) => Message::of(&[5, index]),
            Self::AttachFilesystems(mask) => Message::of(&[6, mask]),
            Self::IsAttached(operations) => Message::of(&[7, operations]),
            Self::FunctionName(address) => Message::of(&[8, address]),
            Self::Stop => Message::of(&[9]),
        }
    }

    /// Undoes [`Request::encode`].
    pub fn decode(message: &Message) -> Result<Self, BadRequest> {
        Ok(match message.0 {
            [0, VERSION, options, scope, rings, data_words, salt, ..] => {
                let scope = Scope::from_number(scope).ok_or(BadRequest::Invalid)?;
                let options = Options::from_word(options);
                Self::Start(Start { options, scope, rings, data_words, salt })
            }
            [0, ..] => return Err(BadRequest::Version),
            [1, opcode, subject, value, ..] => {
                let command = Command::decode(RawCommand { opcode, subject, value });
                Self::Command(command.ok_or(BadRequest::Invalid)?)
            }
            [2, file, ..] => Self::AttachFile(file),
            [3, callback, ..] => Self::Classify(callback),
            [4, ..] => Self::Skipped,
            [5, index, ..] => Self::HookName(index),
            [6, mask, ..] => Self::AttachFilesystems(mask),
            [7, operations, ..] => Self::IsAttached(operations),
            [8, address, ..] => Self::FunctionName(address),
            [9, ..] => Self::Stop,
            _ => return Err(BadRequest::Invalid),
        })
    }
}

impl Message {
    fn of(words: &[u64]) -> Self {
        Self(core::array::from_fn(|index| words.get(index).copied().unwrap_or(0)))
    }

    /// An answer that is a number.
    pub fn from_number(number: u64) -> Self {
        Self::of(&[number])
    }

    /// Undoes [`Message::from_number`].
    pub fn number(&self) -> u64 {
        self.0[0]
    }

    /// An answer that is a name, padded with NULs.
    pub fn from_name(name: &[u8; size_of::<Self>()]) -> Self {
        let word = |index: usize| core::array::from_fn(|at| name[index * 8 + at]);
        Self(core::array::from_fn(|index| u64::from_ne_bytes(word(index))))
    }

    /// Undoes [`Message::from_name`].
    pub fn name(&self) -> [u8; size_of::<Self>()] {
        core::array::from_fn(|at| self.0[at / 8].to_ne_bytes()[at % 8])
    }
}
