//! Descriptors that a program was never meant to have.

use std::os::fd::RawFd;
use std::{fs, io};

/// Closes every descriptor but stdin, stdout and stderr. Call it before this process opens any.
///
/// monoio accepts connections without close-on-exec, and setting that afterwards would race with
/// a launch. So a new process starts out holding every caller's connection.
#[expect(unsafe_code)]
pub fn close_inherited_descriptors() -> io::Result<()> {
    let mut open = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        open.extend(entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()));
    }
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns it. The listing's own is closed already, and
        // closing that again only fails.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
