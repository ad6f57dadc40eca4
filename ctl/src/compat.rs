//! Deprecated names of released items. The project's own code uses none of them.

#[deprecated = "use `iotracer_display::notice`"]
#[doc(hidden)]
pub fn tell(message: impl std::fmt::Display) {
    iotracer_display::notice(message);
}
