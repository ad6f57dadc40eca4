//! The OTF2 library, loaded when it is needed so that the tool runs without it.

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;
use std::{
    ffi::{CString, c_char, c_int, c_void},
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

/// Debian's name for version 3 of it, and its makers'.
const NAMES: [&str; 2] = ["libopen-trace-format2.so.10", "libotf2.so.10"];
/// What stands for no definition.
pub(super) const NONE: u32 = u32::MAX;

type Pointer = *mut c_void;

#[repr(C)]
struct FlushCallbacks(
    extern "C" fn(Pointer, u8, u64, Pointer, bool) -> u8,
    Option<extern "C" fn()>,
);

extern "C" fn always_flush(_: Pointer, _: u8, _: u64, _: Pointer, _: bool) -> u8 {
    1
}

static FLUSH_CALLBACKS: FlushCallbacks = FlushCallbacks(always_flush, None);

/// Declares the functions of the library, and a method for each of those that write a record.
macro_rules! functions {
    (
        archive { $($own:ident($($own_type:ty),*) -> $own_result:ty;)* }
        events { $($event:ident = $event_symbol:ident($($event_argument:ident: $event_type:ty),*);)* }
        definitions { $($kind:ident = $kind_symbol:ident($($kind_argument:ident: $kind_type:ty),*);)* }
    ) => {
        #[expect(non_snake_case, reason = "they are the library's names")]
        struct Functions {
            $($own: unsafe extern "C" fn($($own_type),*) -> $own_result,)*
            $($event_symbol: unsafe extern "C" fn(Pointer, Pointer, u64, $($event_type),*) -> c_int,)*
            $($kind_symbol: unsafe extern "C" fn(Pointer, $($kind_type),*) -> c_int,)*
        }

        impl Functions {
            /// # Safety
            ///
            /// `library` must be version 3 of OTF2, and outlive the result.
            unsafe fn find(library: &Library) -> Result<Self> {
                // SAFETY: The caller vouches for the version, whose headers declare these symbols
                // with these types, and keeps the library loaded while the pointers live.
                unsafe {
                    Ok(Self {
                        $($own: *library.get(concat!("OTF2_", stringify!($own)))?,)*
                        $($event_symbol: *library.get(concat!("OTF2_EvtWriter_", stringify!($event_symbol)))?,)*
                        $($kind_symbol: *library.get(concat!("OTF2_GlobalDefWriter_", stringify!($kind_symbol)))?,)*
                    })
                }
            }
        }

        #[expect(clippy::too_many_arguments, reason = "the records have so many fields")]
        impl Archive {
            $(pub(super) fn $event(&mut self, location: usize, time_ns: u64, $($event_argument: $event_type),*) -> Result<()> {
                let writer = self.event_writer(location)?;
                // SAFETY: The writer is open, and the rest are plain numbers.
                check(unsafe { (self.functions.$event_symbol)(writer, ptr::null_mut(), time_ns, $($event_argument),*) })
            })*

            $(pub(super) fn $kind(&mut self, $($kind_argument: $kind_type),*) -> Result<()> {
                let writer = self.definition_writer()?;
                // SAFETY: The writer is open, and the rest are plain numbers or null.
                check(unsafe { (self.functions.$kind_symbol)(writer, $($kind_argument),*) })
            })*
        }
    };
}

/// An argument that is always a null pointer.
pub(super) type Null = Option<&'static u8>;

functions! {
    archive {
        Archive_Open(*const c_char, *const c_char, u8, u64, u64, u8, u8) -> Pointer;
        Archive_SetFlushCallbacks(Pointer, *const FlushCallbacks, Pointer) -> c_int;
        Archive_SetSerialCollectiveCallbacks(Pointer) -> c_int;
        Archive_OpenEvtFiles(Pointer) -> c_int;
        Archive_GetEvtWriter(Pointer, u64) -> Pointer;
        Archive_CloseEvtWriter(Pointer, Pointer) -> c_int;
        Archive_CloseEvtFiles(Pointer) -> c_int;
        Archive_OpenDefFiles(Pointer) -> c_int;
        Archive_GetDefWriter(Pointer, u64) -> Pointer;
        Archive_CloseDefWriter(Pointer, Pointer) -> c_int;
        Archive_CloseDefFiles(Pointer) -> c_int;
        Archive_GetGlobalDefWriter(Pointer) -> Pointer;
        Archive_Close(Pointer) -> c_int;
        GlobalDefWriter_WriteString(Pointer, u32, *const c_char) -> c_int;
    }
    events {
        begin = IoOperationBegin(handle: u32, mode: u8, flags: u32, requested: u64, id: u64);
        issued = IoOperationIssued(handle: u32, id: u64);
        complete = IoOperationComplete(handle: u32, result: u64, id: u64);
    }
    definitions {
        clock = WriteClockProperties(resolution: u64, offset: u64, length: u64, wall_clock_ns: u64);
        node = WriteSystemTreeNode(own: u32, name: u32, class: u32, parent: u32);
        group = WriteLocationGroup(own: u32, name: u32, kind: u8, node: u32, creator: u32);
        location = WriteLocation(own: u64, name: u32, kind: u8, events: u64, group: u32);
        paradigm = WriteIoParadigm(own: u8, key: u32, name: u32, class: u8, flags: u32, count: u8, keys: Null, types: Null, values: Null);
        file = WriteIoRegularFile(own: u32, name: u32, node: u32);
        handle = WriteIoHandle(own: u32, name: u32, file: u32, paradigm: u8, flags: u32, communicator: u32, parent: u32);
        handle_state = WriteIoPreCreatedHandleState(handle: u32, access: u8, flags: u32);
    }
}

/// An archive that is being written: first the events, then the definitions.
///
/// # Invariants
///
/// `archive` is open, and `functions` are those of `_library`.
pub(super) struct Archive {
    functions: Functions,
    archive: Pointer,
    /// By location: its writer and how many events it has had.
    writers: Vec<(Pointer, u64)>,
    strings: u32,
    _library: Library,
}

/// The error of a call that has just failed. Only `errno` tells of a lack of memory.
fn failure(message: String) -> anyhow::Error {
    match io::Error::last_os_error() {
        cause if cause.kind() == ErrorKind::OutOfMemory => anyhow!(cause).context(message),
        _ => anyhow!(message),
    }
}

fn check(code: c_int) -> Result<()> {
    ensure!(code == 0, failure(format!("the OTF2 library failed with error {code}")));
    Ok(())
}

fn non_null(pointer: Pointer) -> Result<Pointer> {
    ensure!(!pointer.is_null(), failure("the OTF2 library failed".into()));
    Ok(pointer)
}

impl Archive {
    /// Begins `DIRECTORY/NAME.otf2`.
    pub(super) fn create(directory: &Path, name: &Path) -> Result<Self> {
        ensure!(
            cfg!(not(target_feature = "crt-static")),
            "this format needs the OTF2 library, and this program is linked statically; \
             export the trace with another build"
        );
        // SAFETY: Loading this library runs nothing that has conditions.
        let library = NAMES.iter().find_map(|&name| unsafe { Library::new(name) }.ok());
        let library = library.context(
            "this format needs version 3 of the OTF2 library; on Debian, install otf2-tools",
        )?;
        let (directory, name) = (
            CString::new(directory.as_os_str().as_bytes())?,
            CString::new(name.as_os_str().as_bytes())?,
        );
        // SAFETY: The library is kept with its functions, and these calls are as its manual has
        // them: for writing, with plain files and no compression.
        unsafe {
            let functions = Functions::find(&library)?;
            let archive = non_null((functions.Archive_Open)(
                directory.as_ptr(),
                name.as_ptr(),
                0,
                256 << 10,
                4 << 20,
                1,
                1,
            ))?;
            check((functions.Archive_SetFlushCallbacks)(
                archive,
                &FLUSH_CALLBACKS,
                ptr::null_mut(),
            ))?;
            check((functions.Archive_SetSerialCollectiveCallbacks)(archive))?;
            check((functions.Archive_OpenEvtFiles)(archive))?;
            Ok(Self { functions, archive, writers: Vec::new(), strings: 0, _library: library })
        }
    }

    fn event_writer(&mut self, location: usize) -> Result<Pointer> {
        while self.writers.len() <= location {
            // SAFETY: The archive is open by the invariant, and any number may name a location.
            let writer = unsafe {
                (self.functions.Archive_GetEvtWriter)(self.archive, self.writers.len() as u64)
            };
            self.writers.push((non_null(writer)?, 0));
        }
        self.writers[location].1 += 1;
        Ok(self.writers[location].0)
    }

    fn definition_writer(&self) -> Result<Pointer> {
        // SAFETY: The archive is open by the invariant, and owns the writer that this returns.
        non_null(unsafe { (self.functions.Archive_GetGlobalDefWriter)(self.archive) })
    }

    /// Ends the events, and returns how many each location has.
    pub(super) fn end_events(&mut self) -> Result<Vec<u64>> {
        let (functions, archive, writers) =
            (&self.functions, self.archive, std::mem::take(&mut self.writers));
        // SAFETY: The archive is open, and each writer is closed once and then forgotten.
        unsafe {
            writers.iter().try_for_each(|&(writer, _)| {
                check((functions.Archive_CloseEvtWriter)(archive, writer))
            })?;
            check((functions.Archive_CloseEvtFiles)(archive))?;
            // Readers want each location's own definitions, though there are none.
            check((functions.Archive_OpenDefFiles)(archive))?;
            for location in 0..writers.len() as u64 {
                check((functions.Archive_CloseDefWriter)(
                    archive,
                    non_null((functions.Archive_GetDefWriter)(archive, location))?,
                ))?;
            }
            check((functions.Archive_CloseDefFiles)(archive))?;
        }
        Ok(writers.into_iter().map(|(_, events)| events).collect())
    }

    /// Defines a string, and returns its number.
    pub(super) fn string(&mut self, text: &str) -> Result<u32> {
        let (writer, text) = (self.definition_writer()?, CString::new(text)?);
        // SAFETY: The writer is open, and it copies the string.
        check(unsafe {
            (self.functions.GlobalDefWriter_WriteString)(writer, self.strings, text.as_ptr())
        })?;
        self.strings += 1;
        Ok(self.strings - 1)
    }

    pub(super) fn close(self) -> Result<()> {
        // SAFETY: The archive is open, and is not used again.
        check(unsafe { (self.functions.Archive_Close)(self.archive) })
    }
}
