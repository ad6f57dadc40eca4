//! The terminal that `top` draws on.

use super::{Order, Update};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use std::io::{self, IsTerminal, Write};

/// The lines beside the rows of files: three at the top, a header, `and N more` and the cursor's.
const FRAME_LINES: usize = 6;
/// The same for what hangs: a title, a header, `and N more` and an empty line.
const UNFINISHED_FRAME_LINES: usize = 4;

nix::ioctl_read_bad!(get_window_size, libc::TIOCGWINSZ, libc::winsize);

/// The terminal, while it is `top`'s own.
pub(crate) struct Screen(Termios);

impl Screen {
    /// Takes the terminal over, if there is one.
    pub(crate) fn open() -> io::Result<Option<Self>> {
        if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(None);
        }
        let before = tcgetattr(io::stdin())?;
        let mut settings = before.clone();
        settings.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
        settings.control_chars[SpecialCharacterIndices::VMIN as usize] = 0;
        settings.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        tcsetattr(io::stdin(), SetArg::TCSANOW, &settings)?;
        let screen = Self(before);
        // The other screen, no cursor, and no wrapping.
        io::stdout().write_all(b"\x1b[?1049h\x1b[?25l\x1b[?7l")?;
        screen.draw("Waiting for the first interval", &Update::default(), Order::default())?;
        Ok(Some(screen))
    }

    pub(crate) fn key(&self) -> Option<char> {
        let mut key = [0];
        (nix::unistd::read(io::stdin(), &mut key) == Ok(1)).then_some(key[0].into())
    }

    pub(crate) fn draw(&self, headline: &str, update: &Update, order: Order) -> io::Result<()> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: The request writes this structure.
        let _ = unsafe { get_window_size(libc::STDOUT_FILENO, &raw mut size) };
        let (lines, columns) =
            if size.ws_row == 0 { (24, 100) } else { (size.ws_row.into(), size.ws_col.into()) };
        let order = format!("{order:?}").to_lowercase();
        let mut text =
            format!("\x1b[H\x1b[J{headline}\nBy {order}. Keys: v b c h l p sort, q quits.\n\n")
                .into_bytes();
        // What hangs gets up to half of the screen.
        let room = usize::saturating_sub(lines, FRAME_LINES);
        let hanging = update.unfinished.len().min((room / 2).saturating_sub(2).max(1));
        let taken = if hanging > 0 { hanging + UNFINISHED_FRAME_LINES } else { 0 };
        update.write(&mut text, [hanging, room.saturating_sub(taken)], columns)?;
        io::stdout().write_all(&text).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = io::stdout()
            .write_all(b"\x1b[?7h\x1b[?25h\x1b[?1049l")
            .and_then(|()| io::stdout().flush());
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
