//! The files that commands write.

use crate::units::shown;
use anyhow::{Context, Result, bail};
use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::Path,
};

/// A place that has been found fit to write to as things happen. `-` is standard output.
pub(crate) struct OutputFile<'a> {
    path: &'a Path,
    replaces: bool,
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl<'a> OutputFile<'a> {
    /// Changes nothing yet.
    pub(crate) fn check(path: &'a Path, force: bool) -> Result<Self> {
        let replaces = match fs::metadata(path) {
            _ if path == "-" => true,
            Ok(existing) if existing.is_dir() => {
                bail!("cannot write {}: it is a directory", shown(path))
            }
            Ok(existing) if !force && !is_stream(&existing) => {
                bail!("{} exists; choose another name with -o, or use --force", shown(path))
            }
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::NotFound && directory_of(path).is_dir() => {
                force
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot write {}", shown(path)));
            }
        };
        Ok(Self { path, replaces })
    }

    pub(crate) fn create(&self) -> Result<File> {
        let file = match self.replaces {
            _ if self.path == "-" => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            true => File::create(self.path),
            false => File::create_new(self.path),
        };
        file.with_context(|| format!("cannot write {}", shown(self.path)))
    }
}

fn is_stream(metadata: &fs::Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;
    metadata.file_type().is_fifo() || metadata.file_type().is_char_device()
}

/// Has `fill` write a whole file, which takes the place of an older one only if that succeeds. With
/// no path, or `-`, it writes to standard output.
pub(crate) fn write_whole(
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
    let (target, failure) =
        (path.canonicalize().unwrap_or(path.into()), || format!("cannot write {}", shown(path)));
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".iotracer").permissions(fs::Permissions::from_mode(0o666));
    let temporary = temporary.tempfile_in(directory_of(&target)).with_context(failure)?;
    through(temporary.as_file())?;
    temporary.persist(target).map(drop).with_context(failure)
}
