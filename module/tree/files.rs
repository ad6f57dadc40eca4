// SPDX-License-Identifier: GPL-2.0-or-later

//! The files under `/proc/iotracer`.

use super::{
    memory::Events,
    registry::{Attachment, Registry},
    watch::Watch,
};
use crate::{
    common::{
        escape::Escaped,
        tree::{
            command::{CommandError, LogCommand, RootCommand},
            event::Event,
            log::Stats,
            snapshot::{Snapshot, Stream},
            text,
        },
    },
    sys::proc::{self, Content},
};
use core::fmt::{self, Write};
use kernel::{prelude::*, sync::Arc};

/// `ROOT/control`.
pub(crate) struct RootControl(pub(crate) Pin<KBox<Registry>>);

/// The files in `ROOT/<id>`. The directory goes with them.
pub(crate) struct WatchFiles {
    _control: proc::File<Control>,
    _stats: proc::File<Statistics>,
    _paths: proc::File<Paths>,
    _log: proc::File<LogFile>,
    _stream: proc::File<StreamFile>,
}

pub(crate) struct Control(Arc<Watch>, Arc<Attachment>);
pub(crate) struct Statistics(Arc<Watch>, Arc<Attachment>);
pub(crate) struct Paths(Arc<Watch>);
pub(crate) struct LogFile(Arc<Watch>);
pub(crate) struct StreamFile(Arc<Watch>);

/// The text of a short file, which is made anew by each read from its start.
#[derive(Default)]
pub(crate) struct Page(KVVec<u8>);

impl WatchFiles {
    pub(crate) fn new(
        root: &Arc<proc::Entry>,
        watch: &Arc<Watch>,
        attachment: &Arc<Attachment>,
    ) -> Result<Self> {
        let dir = &proc::Entry::directory(Some(root), watch.id.as_bytes())?;
        Ok(Self {
            _control: proc::File::new(dir, c"control", Control(watch.clone(), attachment.clone()))?,
            _stats: proc::File::new(dir, c"stats", Statistics(watch.clone(), attachment.clone()))?,
            _paths: proc::File::new(dir, c"paths", Paths(watch.clone()))?,
            _log: proc::File::new(dir, c"log", LogFile(watch.clone()))?,
            _stream: proc::File::new(dir, c"stream", StreamFile(watch.clone()))?,
        })
    }
}

impl Page {
    fn read(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
        render: impl FnOnce(&mut Self) -> Result,
    ) -> Result<usize> {
        if offset == 0 || self.0.is_empty() {
            self.0.clear();
            render(self).inspect_err(|_| self.0.clear())?;
        }
        Ok(text::read_at(&self.0, offset, buffer))
    }

    fn print(&mut self, arguments: fmt::Arguments<'_>) -> Result {
        self.write_fmt(arguments).map_err(|_| ENOMEM)
    }
}

impl Write for Page {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes(), GFP_KERNEL).map_err(|_| fmt::Error)
    }
}

impl From<CommandError> for Error {
    fn from(error: CommandError) -> Self {
        Self::from_errno(-error.errno())
    }
}

impl Content for RootControl {
    const WRITABLE: bool = true;
    type Reader = Page;

    fn open(&self) -> Result<Page> {
        Ok(Page::default())
    }

    fn read(&self, page: &mut Page, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        page.read(offset, buffer, |page| self.0.list(&mut page.0))
    }

    fn write(&self, command: &[u8]) -> Result {
        match RootCommand::parse(command)? {
            RootCommand::Add { path, max_events } => self.0.add(path, max_events),
            RootCommand::Remove { path } => self.0.remove(path),
        }
    }
}

impl Content for Control {
    const WRITABLE: bool = true;
    type Reader = Page;

    fn open(&self) -> Result<Page> {
        Ok(Page::default())
    }

    fn read(&self, page: &mut Page, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let status = self.0.log.lock().status();
        page.read(offset, buffer, |page| page.print(format_args!("{status}")))
    }

    fn write(&self, command: &[u8]) -> Result {
        let (command, now) = (LogCommand::parse(command)?, self.1.now());
        self.0.log.lock().apply(command, now);
        Ok(())
    }
}

impl Content for Statistics {
    type Reader = Page;

    fn open(&self) -> Result<Page> {
        Ok(Page::default())
    }

    fn read(&self, page: &mut Page, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let Self(watch, attachment) = self;
        let status = watch.log.lock().status();
        let stats = Stats {
            status,
            missed: attachment.now().missed,
            device: watch.identity.device,
            inode: watch.identity.inode,
            present: watch.is_present(),
        };
        page.read(offset, buffer, |page| page.print(format_args!("{stats}")))
    }
}

impl Content for Paths {
    type Reader = Page;

    fn open(&self) -> Result<Page> {
        Ok(Page::default())
    }

    fn read(&self, page: &mut Page, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        page.read(offset, buffer, |page| {
            let names = self.0.names.lock();
            names.iter().try_for_each(|name| page.print(format_args!("{}\n", Escaped(&name.path))))
        })
    }
}

impl Content for LogFile {
    type Reader = Snapshot<Events>;

    fn open(&self) -> Result<Self::Reader> {
        self.0.snapshot()
    }

    fn read(&self, snapshot: &mut Self::Reader, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        Ok(snapshot.read_at(offset, buffer))
    }
}

impl Content for StreamFile {
    type Reader = Stream;

    fn open(&self) -> Result<Stream> {
        Ok(Stream::new(&self.0.log.lock().status()))
    }

    fn read(&self, stream: &mut Stream, _offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if buffer.len() < Event::LINE_BYTES {
            return Err(EINVAL);
        }
        Ok(Stream::read(buffer, || stream.next(&self.0.log.lock())))
    }
}
