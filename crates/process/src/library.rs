//! Calling a function of a shared library, for a library that comes with no program.

use std::ffi::{CStr, CString, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use inscio_address::FileAddress;

use crate::calls::MAX_ARGUMENTS;

/// A library that is loaded into this process, for good.
#[derive(Debug)]
pub struct Library(NonNull<c_void>);

/// One of its functions.
#[derive(Clone, Copy, Debug)]
pub struct LibraryFunction(NonNull<c_void>);

impl Library {
    /// Loads the library at `path`, which runs its constructors.
    pub fn load(path: &Path) -> io::Result<Self> {
        let path = CString::new(std::path::absolute(path)?.as_os_str().as_bytes())?;
        // SAFETY: this process exists to run the library's code, whatever that does to it.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        NonNull::new(handle).map(Self).ok_or_else(|| {
            // SAFETY: after a failure the loader has a message, which lasts until the next call.
            io::Error::other(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy())
        })
    }

    /// The function that it exports as `name`.
    pub fn exported(&self, name: &str) -> Option<LibraryFunction> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open, and the name ends in a zero.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) }).map(LibraryFunction)
    }

    /// The function that starts at `address` in its file.
    pub fn at(&self, address: FileAddress) -> Option<LibraryFunction> {
        let mut link_map: *const u64 = std::ptr::null();
        // SAFETY: the loader stores a pointer to its record, which starts with the load bias.
        let bias = unsafe {
            let found =
                libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            (found == 0).then(|| *link_map)?
        };
        NonNull::new(bias.wrapping_add(address.0) as *mut c_void).map(LibraryFunction)
    }
}

impl LibraryFunction {
    /// Calls it with the address of `bytes` and `length`, and zeroes for any further arguments.
    pub fn call(self, bytes: &mut [u8], length: usize) {
        self.call_with(&[bytes.as_mut_ptr() as u64, length as u64]);
    }

    /// Calls it with these arguments, and zeroes for any further ones. Gives what it leaves for a result.
    #[doc(hidden)]
    pub fn call_with(self, arguments: &[u64]) -> u64 {
        type Function = unsafe extern "C" fn(u64, ...) -> u64;
        let all: [u64; MAX_ARGUMENTS] =
            std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = all;
        // SAFETY: there is none to be had: finding out how the function breaks is the purpose, and
        // the caller is a process that exits next.
        unsafe {
            let function = std::mem::transmute::<NonNull<c_void>, Function>(self.0);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
        }
    }
}
