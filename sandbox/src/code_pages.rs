//! Gives the program's pages back to the kernel, which keeps them only while it has room.

/// For a process that is done with most of the code that it has run so far.
#[expect(unsafe_code)]
pub fn unmap_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the linker puts only read-only parts of the file between the two, and the kernel
    // maps in again whichever of those is used.
    unsafe {
        libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_DONTNEED)
    };
}
