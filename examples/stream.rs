//! Streams the answer to one question by polling the C ABI. It needs no crate:
//!
//!     rustc --edition 2021 stream.rs -L FOLDER_OF_LIBLOCKSTEP
//!     ./stream ['{"model": "..."}']

use std::error::Error;
use std::ffi::{c_char, c_void, CStr, CString};
use std::io::{stdout, Write};
use std::ptr::{null, null_mut};

const OK: i32 = 0;
const END: i32 = 2;

#[link(name = "lockstep")]
extern "C" {
    fn lockstep_last_error() -> *const c_char;
    fn lockstep_free(memory: *mut c_void);
    fn lockstep_engine_load(
        options: *const c_char,
        progress: *const c_void,
        user: *mut c_void,
    ) -> *mut c_void;
    fn lockstep_engine_free(engine: *mut c_void);
    fn lockstep_generation_start(engine: *mut c_void, request: *const c_char) -> *mut c_void;
    fn lockstep_generation_next(
        generation: *mut c_void,
        timeout_ms: i32,
        content: *mut *mut c_char,
        json: *mut *mut c_char,
    ) -> i32;
    fn lockstep_generation_free(generation: *mut c_void);
}

fn last_error() -> Box<dyn Error> {
    let message = unsafe { CStr::from_ptr(lockstep_last_error()) };
    message.to_string_lossy().into()
}

/// Handles may be freed in any order, so they need no lifetimes.
struct Handle(*mut c_void, unsafe extern "C" fn(*mut c_void));

impl Handle {
    fn new(
        raw: *mut c_void,
        free: unsafe extern "C" fn(*mut c_void),
    ) -> Result<Self, Box<dyn Error>> {
        (!raw.is_null())
            .then(|| Handle(raw, free))
            .ok_or_else(last_error)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { (self.1)(self.0) }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = CString::new(std::env::args().nth(1).unwrap_or("{}".into()))?;
    let request = CString::new(
        r#"{"messages": [{"role": "system", "content": "You are a helpful assistant."},
                         {"role": "user", "content": "What is the capital of France?"}],
            "max_tokens": 64, "seed": 1}"#,
    )?;

    let engine = unsafe { lockstep_engine_load(options.as_ptr(), null(), null_mut()) };
    let engine = Handle::new(engine, lockstep_engine_free)?;
    let answer = unsafe { lockstep_generation_start(engine.0, request.as_ptr()) };
    let answer = Handle::new(answer, lockstep_generation_free)?;
    loop {
        let mut content = null_mut();
        match unsafe { lockstep_generation_next(answer.0, -1, &mut content, null_mut()) } {
            OK => {
                let content = Handle(content.cast(), lockstep_free);
                stdout().write_all(unsafe { CStr::from_ptr(content.0.cast()) }.to_bytes())?;
                stdout().flush()?;
            }
            END => return Ok(writeln!(stdout())?),
            _ => return Err(last_error()),
        }
    }
}
