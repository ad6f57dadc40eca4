//! What a statically linked glibc must be kept from: loading the plugins of the machine's own.
//!
//! Those are made for another glibc, and would crash this one.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Has users and hosts looked up only by what is built in, whatever `nsswitch.conf` says.
pub(crate) fn use_builtin_name_services() {
    let databases = [
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"initgroups", c"files"),
        (c"hosts", c"files dns"),
    ];
    for (database, services) in databases {
        // SAFETY: Both are C strings, which the function only reads.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
