//! Typed views of an event: what each kind has, by name, with its numbers looked up.

use crate::{
    Cache, Cause, Event, Field, FileId, FileKind, FileName, Flags, Level, Names, Op, Route, Task,
    TextId, Wait, schema::Slot,
};
use std::ops::{Deref, RangeInclusive};

/// An event of any kind, with the [`Names`] that its numbers refer to. It dereferences to the
/// [`Event`], and [`View::typed`] gives what only its kind has.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The event.
    pub event: &'a Event,
    /// The definitions so far.
    pub names: &'a Names,
}

/// An event, by its kind.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Typed<'a> {
    /// [`Level::Vfs`].
    Call(Call<'a>),
    /// [`Level::Blk`].
    Bio(Bio<'a>),
    /// [`Level::Uring`].
    Uring(UringRequest<'a>),
    /// [`Level::User`].
    User(UserCall<'a>),
    /// The WAIT level.
    Wait(Wait<'a>),
    /// [`Op::Lost`].
    Loss(Loss<'a>),
    /// Any other event about the recording itself.
    Meta(View<'a>),
}

/// Declares the views of one kind each, which dereference to [`View`].
macro_rules! views {
    ($($(#[$doc:meta])* $name:ident = $variant:ident, $method:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>(View<'a>);

        impl<'a> Deref for $name<'a> {
            type Target = View<'a>;

            #[inline]
            fn deref(&self) -> &View<'a> {
                &self.0
            }
        }

        impl<'a> View<'a> {
            #[doc = concat!("The event as a [`", stringify!($name), "`], if it is one.")]
            #[inline]
            pub fn $method(self) -> Option<$name<'a>> {
                if let Typed::$variant(view) = self.typed() { Some(view) } else { None }
            }
        }
    )*};
}

views! {
    /// A call into a filesystem, or a page fault.
    Call = Call, as_call;
    /// A bio, as the filesystem submitted it.
    Bio = Bio, as_bio;
    /// An io_uring request, a system call on a ring, or something that happened to a ring.
    UringRequest = Uring, as_uring;
    /// A call of a probed function in user space.
    UserCall = User, as_user;
    /// A count of events that the recording lacks.
    Loss = Loss, as_loss;
}

impl<'a> View<'a> {
    /// A view of `event`.
    #[inline]
    pub fn new(event: &'a Event, names: &'a Names) -> Self {
        Self { event, names }
    }

    /// The view for its kind.
    #[inline]
    pub fn typed(self) -> Typed<'a> {
        match self.level {
            Level::Vfs => Typed::Call(Call(self)),
            Level::Blk => Typed::Bio(Bio(self)),
            Level::Uring => Typed::Uring(UringRequest(self)),
            Level::User => Typed::User(UserCall(self)),
            Level::Meta if self.is_wait() => Typed::Wait(Wait(self)),
            Level::Meta if self.op == Op::Lost => Typed::Loss(Loss(self)),
            Level::Meta => Typed::Meta(self),
        }
    }

    /// The event as a [`Wait`], if it is one.
    #[inline]
    pub fn as_wait(self) -> Option<Wait<'a>> {
        self.is_wait().then_some(Wait(self))
    }

    /// The name of the operation, of io_uring's opcode, or of the function.
    #[inline]
    pub fn op_name(self) -> &'a [u8] {
        self.names.op(self.event)
    }

    /// Its flags, as far as they are known here.
    #[inline]
    pub fn flags(self) -> Flags {
        self.names.flags(self.event)
    }

    /// All its flags, by name and joined with `|`.
    #[inline]
    pub fn flags_text(self) -> Option<&'a [u8]> {
        self.text(Field::Flags)
    }

    /// The file that it is on. To go through very many, use [`View::path_number`].
    #[inline]
    pub fn file(self) -> Option<&'a FileName> {
        self.names.file(self.event)
    }

    /// What kind of file it is on.
    #[inline]
    pub fn file_kind(self) -> Option<FileKind> {
        self.names.kind(self.event)
    }

    /// The [`Names::path_number`] of its file.
    #[inline]
    pub fn path_number(self) -> Option<usize> {
        self.names.path_number(self.file_id()?)
    }

    /// The [`Names::identity`] of its file.
    #[inline]
    pub fn identity(self) -> Option<usize> {
        self.names.identity(self.event)
    }

    /// The thread that made it. To go through very many, use [`View::pid`] or [`Names::thread`].
    #[inline]
    pub fn task(self) -> Option<&'a Task> {
        self.names.task(self.event)
    }

    /// The process that made it.
    #[inline]
    pub fn pid(self) -> Option<u32> {
        self.names.thread(self.task_id()?).map(|(pid, ..)| pid)
    }

    #[inline]
    fn text(self, field: Field) -> Option<&'a [u8]> {
        self.names.text(self.event, field)
    }

    pub(crate) fn text_in(self, slot: Slot) -> Option<&'a [u8]> {
        self.names.text_numbered(self.slot(slot)?)
    }
}

impl Deref for View<'_> {
    type Target = Event;

    #[inline]
    fn deref(&self) -> &Event {
        self.event
    }
}

impl<'a> Call<'a> {
    /// A number for the open file that it went through.
    #[inline]
    pub fn handle(self) -> Option<u64> {
        self.get(Field::Handle)
    }

    /// Where a read found its data.
    #[inline]
    pub fn cache(self) -> Option<Cache> {
        self.event.cache()
    }

    /// The caller's user-space functions, the outermost first, joined by `;`.
    pub fn stack(self) -> Option<&'a [u8]> {
        self.text_in(Slot::Stack)
    }

    /// The `file:line` of the innermost of those that is outside the C library and has one.
    pub fn source(self) -> Option<&'a [u8]> {
        self.text_in(Slot::Source)
    }

    /// The `dev_t` of the filesystem that a `syncfs` is of, as in [`Bio::device_number`].
    pub fn synced_device(self) -> Option<u32> {
        self.get(Field::DeviceNumber)?.try_into().ok()
    }

    /// The target of a rename or a link.
    #[inline]
    pub fn new_file_id(self) -> Option<FileId> {
        self.get(Field::NewFile).map(FileId)
    }

    /// The file under the name that a rename or a link gave it.
    #[inline]
    pub fn new_file(self) -> Option<&'a FileName> {
        self.names.file_numbered(self.new_file_id()?.0)
    }

    /// The [`Names::path_number`] of [`Call::new_file`].
    #[inline]
    pub fn new_path_number(self) -> Option<usize> {
        self.names.path_number(self.new_file_id()?)
    }
}

impl<'a> Bio<'a> {
    /// Why it was submitted.
    #[inline]
    pub fn cause(self) -> Option<Cause> {
        self.event.cause()
    }

    /// The name of its device, as in `/sys/class/block`.
    #[inline]
    pub fn device(self) -> Option<&'a [u8]> {
        self.text(Field::Device)
    }

    /// The number of the text of [`Bio::device`].
    #[inline]
    pub fn device_id(self) -> Option<TextId> {
        self.get(Field::Device).map(TextId)
    }

    /// Its device's `dev_t`, as the kernel has it inside: the major number is above 20 bits.
    #[inline]
    pub fn device_number(self) -> Option<u32> {
        self.get(Field::DeviceNumber)?.try_into().ok()
    }

    /// Its first sector of 512 bytes, within the partition.
    #[inline]
    pub fn sector(self) -> Option<u64> {
        self.get(Field::Sector)
    }

    /// The time from its submission until it was issued to a driver.
    #[inline]
    pub fn queue_ns(self) -> Option<u64> {
        self.get(Field::Queue)
    }

    /// The time from then until it completed.
    #[inline]
    pub fn device_ns(self) -> Option<u64> {
        self.get(Field::InDevice)
    }

    /// The process that dirtied the data that it writes back.
    #[inline]
    pub fn origin_pid(self) -> Option<u32> {
        self.get(Field::Origin)?.try_into().ok()
    }

    /// How many cache flushes it has the device make, where the device's write cache is known.
    #[inline]
    pub fn flushes(self) -> Option<u64> {
        self.get(Field::Count)
    }

    /// Whether it is known to write to a device that loses its cache with the power.
    #[inline]
    pub fn has_volatile_cache(self) -> bool {
        self.slot(Slot::VolatileCache).is_some_and(|value| value != 0)
    }

    /// Of a read into the page cache: the size of the machine's pages, unless that is 4 KiB.
    #[inline]
    pub fn page_bytes(self) -> Option<u64> {
        self.slot(Slot::PageBytes)
    }
}

impl UringRequest<'_> {
    /// A number for its ring.
    #[inline]
    pub fn ring(self) -> Option<u64> {
        self.get(Field::Ring)
    }

    /// The `user_data` of its submission queue entry.
    #[inline]
    pub fn user_data(self) -> Option<u64> {
        self.get(Field::UserData)
    }

    /// How it was carried out.
    #[inline]
    pub fn route(self) -> Option<Route> {
        self.event.route()
    }

    /// The `res` of its completion, or what the system call returned.
    #[inline]
    pub fn result(self) -> Option<i64> {
        self.get(Field::Result).map(u64::cast_signed)
    }

    /// How many requests a system call submitted, or how many things an event of the ring is about.
    #[inline]
    pub fn count(self) -> Option<u64> {
        self.get(Field::Count)
    }

    /// How many completions were posted during a system call.
    #[inline]
    pub fn completed(self) -> Option<u64> {
        self.get(Field::Completed)
    }

    /// How full the submission queue was when the kernel took the request from it.
    #[inline]
    pub fn submission_queue(self) -> Option<QueueFill> {
        Some(QueueFill { depth: self.slot(Slot::SqDepth)?, entries: self.slot(Slot::SqEntries)? })
    }

    /// How full the completion queue was once its result was posted.
    #[inline]
    pub fn completion_queue(self) -> Option<QueueFill> {
        Some(QueueFill { depth: self.slot(Slot::CqDepth)?, entries: self.slot(Slot::CqEntries)? })
    }

    /// Of a `reap`: the least and the most time that the result can have lain in the completion queue.
    #[inline]
    pub fn in_ring_ns(self) -> Option<RangeInclusive<u64>> {
        Some(self.slot(Slot::InRingMin)?..=self.slot(Slot::InRingMax)?)
    }

    /// The id of the request before it in its chain of links.
    #[inline]
    pub fn linked_after(self) -> Option<u64> {
        self.slot(Slot::LinkedAfter)
    }
}

/// How full one of an io_uring's queues is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueFill {
    /// The entries in it, with the request's own.
    pub depth: u64,
    /// Those that it has room for.
    pub entries: u64,
}

impl<'a> UserCall<'a> {
    /// The function's name.
    #[inline]
    pub fn function(self) -> &'a [u8] {
        self.op_name()
    }

    /// The number of the text of [`UserCall::function`].
    #[inline]
    pub fn function_id(self) -> Option<TextId> {
        self.get(Field::Name).map(TextId)
    }

    /// What it returned.
    #[inline]
    pub fn result(self) -> Option<i64> {
        self.get(Field::Result).map(u64::cast_signed)
    }
}

impl<'a> Loss<'a> {
    /// The most events that can have been lost.
    #[inline]
    pub fn count(self) -> u64 {
        self.get(Field::Count).unwrap_or(0)
    }

    /// Why they were lost.
    #[inline]
    pub fn cause(self) -> Option<&'a [u8]> {
        self.text(Field::Name)
    }
}
