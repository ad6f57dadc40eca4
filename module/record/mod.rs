// SPDX-License-Identifier: GPL-2.0-or-later

//! `/dev/iotracer`, each open of which is one recording.

mod handlers;

use crate::{
    common::{
        abi::ioctl::{self, BadRequest, Message, Request, Start},
        hooks::{Ptr, commands, probes::filesystems::FILESYSTEMS},
    },
    sys::{
        self,
        capture::{Capture, Geometry},
        fs::OpenFile,
        hooks::Hooks,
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

/// The minimum and maximum words of data in a ring.
const DATA_WORDS: core::ops::RangeInclusive<usize> = 1 << 13..=1 << 25;

#[pin_data]
pub(crate) struct Recorder {
    /// Nothing that can fault on user memory is done under this, because `mmap` takes it too.
    #[pin]
    recording: Mutex<Option<Hooks<Capture>>>,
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
        recording.as_ref().ok_or(EINVAL)?.handlers().map(area)
    }

    fn ioctl(this: Pin<&Self>, _: &File, command: u32, argument: usize) -> Result<isize> {
        if command != ioctl::NUMBER {
            return Err(ENOTTY);
        }
        let user = UserSlice::new(UserPtr::from_addr(argument), size_of::<Message>());
        let (mut reader, mut writer) = user.reader_writer();
        let answer = this.answer(&Message(reader.read()?))?;
        writer.write(&answer.0)?;
        Ok(0)
    }
}

impl Recorder {
    fn answer(&self, message: &Message) -> Result<Message> {
        let request = Request::decode(message).map_err(|bad| match bad {
            BadRequest::Version => sys::error(bindings::EPROTO),
            BadRequest::Invalid => EINVAL,
        })?;
        let mut guard = self.recording.lock();
        let Some(recording) = &mut *guard else {
            let Request::Start(settings) = request else { return Err(EINVAL) };
            *guard = Some(start(settings)?);
            return Ok(*message);
        };
        Ok(Message::from_number(match request {
            Request::Start(_) => return Err(EINVAL),
            Request::Command(command) => {
                // The file must stay open while the command uses its address.
                let mut held = None;
                let open =
                    |file| OpenFile::new(file).map(|file| Ptr::new(held.insert(file).address()));
                let command = command.try_map(open)?;
                commands::run(recording.handlers(), command)
            }
            Request::AttachFile(file) => {
                recording.attach_operations(OpenFile::new(file)?.operations()).map(|()| 0)?
            }
            Request::AttachFilesystems(mask) => {
                if mask >> FILESYSTEMS.len() != 0 {
                    return Err(EINVAL);
                }
                let wanted = (0..).zip(FILESYSTEMS).filter(|(index, _)| mask >> index & 1 != 0);
                recording
                    .attach_filesystems(wanted.map(|(_, filesystem)| filesystem))
                    .map(|()| 0)?
            }
            Request::IsAttached(operations) => recording.is_attached(operations).into(),
            Request::Classify(callback) => recording.classify(callback) as u64,
            Request::Skipped => recording.skipped(),
            Request::Stop => {
                *guard = None;
                0
            }
            Request::FunctionName(address) => {
                return Ok(Message::from_name(&recording.function_name(address.try_into()?)));
            }
            Request::HookName(index) => {
                return Ok(Message::from_name(&recording.name(index.try_into()?).ok_or(ENOENT)?));
            }
        }))
    }
}

fn start(Start { options, scope, rings, data_words, salt }: Start) -> Result<Hooks<Capture>> {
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
    Hooks::new(Capture::new(options, geometry)?, scope)
}
