//! Keeps a statically linked glibc from loading the host's name service modules.
//!
//! To look up a host or a user, glibc loads each module that `/etc/nsswitch.conf` names, such as
//! `mdns4_minimal` or `sss`. Those are built for the host's glibc, and can crash any other.

/// Limits lookups to the services that glibc has had built in since 2.34. Call it before any thread
/// starts.
pub fn use_built_in_services() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }

        // weir asks about no other database, and about `passwd` only when HOME is not set.
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both strings end in NUL and last for ever, and no other thread is looking up
            // a name. It fails only for an unknown database, or without memory.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
