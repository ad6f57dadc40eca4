//! The terminal that `top` draws on.
//!
//! crossterm draws and measures it. Keys are read in cbreak mode, which crossterm lacks: its raw
//! mode takes Ctrl-C and Ctrl-Z from the terminal driver, and its event reader spins once the
//! terminal has hung up, which would leave the hooks attached.

use super::update::{Order, Update};
use crossterm::{
    cursor::{Hide, MoveTo, Show},
    execute, queue,
    terminal::{
        self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
        LeaveAlternateScreen,
    },
};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use std::io::{self, IsTerminal, Write};

/// The lines beside the rows of files: three at the top, a header, `and N more` and the cursor's.
const FRAME_LINES: usize = 6;
/// The same for what hangs: a title, a header, `and N more` and an empty line.
const UNFINISHED_FRAME_LINES: usize = 4;
/// The lines and columns of a terminal that does not know its size, such as a serial console.
const DEFAULT_SIZE: (usize, usize) = (24, 100);

/// The alternate screen. Dropping it restores the terminal.
pub(super) struct Screen {
    saved: Termios,
}

impl Screen {
    /// Takes the terminal over, if there is one.
    pub(super) fn open() -> io::Result<Option<Self>> {
        if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(None);
        }
        let screen = Self { saved: enter_cbreak_mode()? };
        execute!(io::stdout(), EnterAlternateScreen, Hide, DisableLineWrap)?;
        screen.draw("Waiting for the first interval", &Update::default(), Order::default())?;
        Ok(Some(screen))
    }

    /// The next key that has been pressed. It does not block.
    pub(super) fn key(&self) -> Option<char> {
        let mut key = [0];
        (nix::unistd::read(io::stdin(), &mut key) == Ok(1)).then_some(key[0].into())
    }

    pub(super) fn draw(&self, headline: &str, update: &Update, order: Order) -> io::Result<()> {
        let size = terminal::window_size().ok().filter(|size| size.rows > 0);
        let size = size.map_or(DEFAULT_SIZE, |size| (size.rows.into(), size.columns.into()));
        // One write, so that the terminal never shows an empty screen.
        let frame = render(headline, update, order, size)?;
        io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen);
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.saved);
    }
}

/// Turns off echo, line buffering and blocking reads. Returns the settings from before.
fn enter_cbreak_mode() -> io::Result<Termios> {
    let saved = tcgetattr(io::stdin())?;
    let mut settings = saved.clone();
    settings.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
    settings.control_chars[SpecialCharacterIndices::VMIN as usize] = 0;
    settings.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
    tcsetattr(io::stdin(), SetArg::TCSANOW, &settings)?;
    Ok(saved)
}

/// The bytes that replace what is on a screen of that size.
fn render(
    headline: &str,
    update: &Update,
    order: Order,
    (lines, columns): (usize, usize),
) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    queue!(frame, MoveTo(0, 0), Clear(ClearType::FromCursorDown))?;
    let order = format!("{order:?}").to_lowercase();
    writeln!(frame, "{headline}\nBy {order}. Keys: v b c h l p sort, q quits.\n")?;
    // What hangs gets up to half of the screen.
    let room = lines.saturating_sub(FRAME_LINES);
    let hanging = update.unfinished.len().min((room / 2).saturating_sub(2).max(1));
    let taken = if hanging > 0 { hanging + UNFINISHED_FRAME_LINES } else { 0 };
    update.write(&mut frame, [hanging, room.saturating_sub(taken)], columns)?;
    Ok(frame)
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_live::activity::{Row, Unfinished};

    #[test]
    fn a_frame_fills_the_screen_without_scrolling_it() {
        for (hanging, lines) in [(0, 24), (100, 24), (100, 50)] {
            let update = Update {
                unfinished: (0..hanging).map(|_| Unfinished::default()).collect(),
                rows: (0..100).map(|_| Row::default()).collect(),
                ..Update::default()
            };
            let frame = render("headline", &update, Order::Path, (lines, 80)).unwrap();
            let frame = String::from_utf8(frame).unwrap();
            assert!(frame.starts_with("\x1b[1;1H\x1b[Jheadline\nBy path."), "{frame:?}");
            assert_eq!(frame.lines().count(), lines - 1, "{frame}");
        }
    }
}
