//! The files that commands write.

use crate::scratch::{Scratch, uninterrupted};
use anyhow::{Context, Result, bail};
use iotracer_display::units::display_path;
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    unistd::linkat,
};
use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

/// A place that has been found fit to write to as things happen. `-` is standard output.
pub struct OutputFile<'a> {
    path: &'a Path,
    replaces: bool,
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl<'a> OutputFile<'a> {
    /// Checks that `path` can be written, and changes nothing yet. An existing file needs `force`.
    pub fn check(path: &'a Path, force: bool) -> Result<Self> {
        let replaces = match fs::metadata(path) {
            _ if path == "-" => true,
            Ok(existing) if existing.is_dir() => {
                bail!("cannot write {}: it is a directory", display_path(path))
            }
            Ok(existing) if !force && !is_stream(&existing) => {
                bail!("{} exists; choose another name with -o, or use --force", display_path(path))
            }
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::NotFound && directory_of(path).is_dir() => {
                force
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot write {}", display_path(path)));
            }
        };
        Ok(Self { path, replaces })
    }

    /// Opens it for writing, and empties it.
    pub fn create(&self) -> Result<File> {
        let file = match self.replaces {
            _ if self.path == "-" => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            true => File::create(self.path),
            false => File::create_new(self.path),
        };
        file.with_context(|| format!("cannot write {}", display_path(self.path)))
    }
}

fn is_stream(metadata: &fs::Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;
    metadata.file_type().is_fifo() || metadata.file_type().is_char_device()
}

/// A file that is being written, of which nothing is left if the program ends first.
struct Draft {
    file: File,
    /// Where it is, on a filesystem that cannot make a file without a name.
    scratch: Option<Scratch>,
}

impl Draft {
    const NAME: &str = "draft";

    fn new_in(directory: &Path) -> io::Result<Self> {
        let unnamed = File::options().write(true).custom_flags(libc::O_TMPFILE).open(directory);
        // It can be given a name only through /proc.
        let unnamed = unnamed.map(|file| Self { file, scratch: None });
        unnamed.ok().filter(|draft| draft.path().exists()).map_or_else(
            || {
                let scratch = Scratch::new_in(directory)?;
                let file = File::create_new(scratch.path().join(Self::NAME))?;
                Ok(Self { file, scratch: Some(scratch) })
            },
            Ok,
        )
    }

    fn path(&self) -> PathBuf {
        match &self.scratch {
            Some(scratch) => scratch.path().join(Self::NAME),
            None => format!("/proc/self/fd/{}", self.file.as_raw_fd()).into(),
        }
    }

    fn persist(self, target: &Path) -> io::Result<()> {
        if self.scratch.is_some() {
            return fs::rename(self.path(), target);
        }
        let link = |name: &Path| {
            io::Result::Ok(linkat(
                AT_FDCWD,
                &self.path(),
                AT_FDCWD,
                name,
                AtFlags::AT_SYMLINK_FOLLOW,
            )?)
        };
        match link(target) {
            // Only a rename replaces a file, so this one needs another name for a moment.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => uninterrupted(|| {
                let mut named = tempfile::Builder::new();
                Ok(named
                    .prefix(".iotracer")
                    .make_in(directory_of(target), link)?
                    .persist(target)?)
            }),
            outcome => outcome,
        }
    }
}

/// Has `fill` write a whole file, which takes the place of an older one only if that succeeds. With
/// no path, or `-`, it writes to standard output.
pub fn write_whole(
    path: Option<&Path>,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let through = |file: &File| {
        let mut out = BufWriter::with_capacity(256 << 10, file);
        fill(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    let path = path.unwrap_or(Path::new("-"));
    if path == "-" || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return through(&OutputFile::check(path, false)?.create()?);
    }
    let (target, failure) = (path.canonicalize().unwrap_or(path.into()), || {
        format!("cannot write {}", display_path(path))
    });
    let draft = Draft::new_in(directory_of(&target)).with_context(failure)?;
    through(&draft.file)?;
    draft.persist(&target).with_context(failure)
}
