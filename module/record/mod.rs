// SPDX-License-Identifier: GPL-2.0-or-later

//! `/dev/iotracer`, each open of which is one recording.

use crate::{
    common::{
        abi::records::{self as raw, callback},
        hooks::{
            control::{
                self, Verb,
                device::{self, Message},
            },
            filesystems::FILESYSTEMS,
            sites::Scope,
        },
    },
    sys::{
        self,
        capture::{Capture, Geometry},
        hooks::Completion,
        io::OpenFile,
        recording::Recording,
    },
};
use kernel::{
    bindings,
    fs::File,
    miscdevice::{MiscDevice, MiscDeviceRegistration},
    mm::virt::VmaNew,
    new_mutex,
    prelude::*,
    sync::Mutex,
    uaccess::UserSlice,
};

/// The least and the most words of data in a ring.
const DATA_WORDS: core::ops::RangeInclusive<usize> = 1 << 13..=1 << 25;

#[pin_data]
pub(crate) struct Recorder {
    /// Nothing that can fault on user memory is done under this, because `mmap` takes it too.
    #[pin]
    recording: Mutex<Option<Recording>>,
}

#[vtable]
impl MiscDevice for Recorder {
    type Ptr = Pin<KBox<Self>>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        if !sys::is_administrator() {
            return Err(EPERM);
        }
        KBox::pin_init(pin_init!(Self { recording <- new_mutex!(None) }), GFP_KERNEL)
    }

    fn mmap(this: Pin<&Self>, _: &File, area: &VmaNew) -> Result {
        // The caller holds its address space's lock, which attaching hooks may come to wait for.
        let recording = this.recording.try_lock().ok_or(EBUSY)?;
        recording.as_ref().ok_or(EINVAL)?.capture().map(area)
    }

    fn ioctl(this: Pin<&Self>, _: &File, command: u32, argument: usize) -> Result<isize> {
        if command != device::IOCTL {
            return Err(ENOTTY);
        }
        let user = UserSlice::new(UserPtr::from_addr(argument), size_of::<Message>());
        let (mut reader, mut writer) = user.reader_writer();
        let answer = this.answer(reader.read()?)?;
        writer.write(&answer)?;
        Ok(0)
    }
}

impl Recorder {
    fn answer(&self, message: Message) -> Result<Message> {
        let [request, first, second, third, ..] = message;
        let mut recording = self.recording.lock();
        if request == device::START && recording.is_none() {
            *recording = Some(start(&message)?);
            return Ok(message);
        }
        let recording = (*recording).as_mut().ok_or(EINVAL)?;
        let mut answer = Message::default();
        answer[0] = match request {
            device::ASK => {
                let verb = Verb::numbered(first).ok_or(EINVAL)?;
                let file = verb.takes_file().then(|| OpenFile::new(second)).transpose()?;
                let subject = file.as_ref().map_or(second, OpenFile::address);
                control::answer(recording.capture(), verb, subject, third)
            }
            device::COVER => recording.cover(&OpenFile::new(first)?).map(|()| 0)?,
            device::COVER_FILESYSTEM => {
                let filesystem = FILESYSTEMS.get(usize::try_from(first)?).ok_or(EINVAL)?;
                recording.cover_filesystem(filesystem).map(|()| 0)?
            }
            device::IS_COVERED => recording.is_covered(first).into(),
            device::CLASSIFY => match recording.classify(first) {
                Completion::Synchronous => callback::NONE,
                Completion::Uring => callback::URING,
                Completion::Hooked => callback::HOOKED,
                Completion::Unseen => callback::UNSEEN,
            },
            device::SKIPPED => recording.skipped(),
            device::NAME => {
                let name: [u8; size_of::<Message>()] =
                    recording.name(first.try_into()?).ok_or(ENOENT)?;
                for (word, bytes) in answer.iter_mut().zip(name.chunks(8)) {
                    *word = u64::from_ne_bytes(bytes.try_into().map_err(|_| EINVAL)?);
                }
                return Ok(answer);
            }
            _ => return Err(EINVAL),
        };
        Ok(answer)
    }
}

fn start(message: &Message) -> Result<Recording> {
    let &[_, version, options, scope, rings, data_words, salt, ..] = message;
    if version != raw::VERSION {
        return Err(sys::error(bindings::EPROTO));
    }
    let scopes = [Scope::Data, Scope::Record, Scope::Metadata];
    let scope = scopes.into_iter().find(|&known| known as u64 == scope).ok_or(EINVAL)?;
    let data_words = usize::try_from(data_words)?;
    if rings != u64::from(kernel::cpu::nr_cpu_ids())
        || !DATA_WORDS.contains(&data_words)
        || !data_words.is_power_of_two()
    {
        return Err(EINVAL);
    }
    let geometry = Geometry { rings: rings.try_into()?, data_words, salt };
    if geometry.bytes() > sys::available_memory() / 2 {
        return Err(ENOMEM);
    }
    Recording::new(Capture::new(options, geometry)?, scope)
}
