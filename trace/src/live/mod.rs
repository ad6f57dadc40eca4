//! What a recording that never ends keeps of itself, in bounded memory.
//!
//! [`Names`](crate::Names) keeps every definition. [`LiveNames`] drops those that no event will refer
//! to again, and a [`Window`] keeps the last seconds of events, along with what they refer to. To be
//! written or viewed, events get small numbers of their own from a [`Renumbering`].

mod names;
mod window;

pub use names::{LiveNames, Reference, Released, Renumbering};
pub use window::{Snapshot, Window};
