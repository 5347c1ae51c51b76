//! llama.cpp's process-wide state, its backend and its log, and how it loads a file.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::{Mutex, Once, OnceLock, PoisonError};

use anyhow::{Error, Result, anyhow};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_sys_2 as sys;

use super::{ADVICE, plugins};
use crate::disk::fetch_again;

/// The first error logged since the last one was reported. The bindings return only "null".
static CAUSE: Mutex<Option<String>> = Mutex::new(None);

thread_local! {
    /// Whether llama.cpp has logged an error on this thread. On Metal that is the only sign of a
    /// batch that ran out of memory: decoding succeeds, and the logits are stale.
    static FAILED: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" fn keep_cause(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a terminated string that outlives the call.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    #[cfg(test)]
    super::tests::LOG.with_borrow_mut(|log| log.push_str(&text));
    if level == sys::GGML_LOG_LEVEL_ERROR {
        FAILED.set(true);
        let mut cause = CAUSE.lock().unwrap_or_else(PoisonError::into_inner);
        cause.get_or_insert_with(|| text.trim().to_owned());
    }
}

/// Stops llama.cpp from printing, and keeps its errors for `explain`.
pub(super) fn quiet() {
    static DONE: Once = Once::new();
    // SAFETY: the callback is a plain function that ignores the user data.
    DONE.call_once(|| unsafe { sys::llama_log_set(Some(keep_cause), std::ptr::null_mut()) });
}

/// An error that says `what` failed, caused by whatever llama.cpp logged about it.
pub(super) fn explain(what: &str) -> Error {
    match CAUSE.lock().unwrap_or_else(PoisonError::into_inner).take() {
        Some(cause) => anyhow!(cause).context(what.to_owned()),
        None => anyhow!(what.to_owned()),
    }
}

/// Fails if llama.cpp has logged an error on this thread.
pub(super) fn no_error_logged() -> Result<()> {
    if FAILED.get() {
        Err(explain(&format!("the model failed in a batch; {ADVICE}")))
    } else {
        Ok(())
    }
}

pub(super) fn forget_errors() {
    FAILED.set(false);
    CAUSE.lock().unwrap_or_else(PoisonError::into_inner).take();
}

pub(super) fn get() -> Result<&'static LlamaBackend> {
    static BACKEND: OnceLock<Option<LlamaBackend>> = OnceLock::new();
    quiet();
    let backend = BACKEND.get_or_init(|| {
        plugins::load_plugins()?;
        // A CUDA build logs an error where there is no driver, which is no cause of a later one.
        LlamaBackend::init().ok().inspect(|_| forget_errors())
    });
    backend
        .as_ref()
        .ok_or_else(|| explain("cannot start llama.cpp, or load its backends or GGML_BACKEND_PATH"))
}

/// llama.cpp aborts the process on some damaged files, and when a GPU runs out of memory in the
/// middle of a batch. This has it call `exit` with an explanation instead.
pub fn on_abort(exit: fn(Error) -> !) {
    static EXIT: OnceLock<fn(Error) -> !> = OnceLock::new();
    unsafe extern "C" fn stop(message: *const c_char) {
        // SAFETY: llama.cpp passes a terminated string that outlives the call.
        let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
        let message = message.rsplit(['/', '\\']).next().unwrap_or_default();
        if let Some(exit) = EXIT.get() {
            let advice = format!("The model's file may be damaged; if memory is short, {ADVICE}");
            exit(explain(&format!("llama.cpp stopped ({message}). {advice}")));
        }
    }
    EXIT.get_or_init(|| exit);
    // SAFETY: the callback is a plain function.
    unsafe { sys::ggml_set_abort_callback(Some(stop)) };
}

/// What to load of a GGUF.
pub enum Loading<'a> {
    Vocabulary,
    Weights {
        /// Each device's index, with how many of the last layers it holds.
        shares: Vec<(usize, usize)>,
        /// Whether to map the file and not copy it.
        map: bool,
        /// A key of the header, with a number to stand in its place.
        setting: Option<(&'a str, i32)>,
    },
}

impl Loading<'_> {
    /// This goes around the bindings, which print a pointer when a setting is replaced.
    pub fn load(&self, file: &Path) -> Result<LlamaModel> {
        get()?;
        // The first load sets up a Vulkan device, and another thread would find it half made.
        static LOADING: Mutex<()> = Mutex::new(());
        let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let name = CString::new(file.as_os_str().as_encoded_bytes())?;
        // SAFETY: zeros are a valid override, and the one that ends a list of them.
        let mut settings: [sys::llama_model_kv_override; 2] = unsafe { std::mem::zeroed() };
        let (mut devices, mut split) = (Vec::new(), vec![0.0; llama_cpp_2::max_devices()]);
        // SAFETY: it takes no arguments.
        let mut params = unsafe { sys::llama_model_default_params() };
        (params.n_gpu_layers, params.vocab_only) = (0, matches!(self, Self::Vocabulary));
        params.use_extra_bufts = !has_amx();
        if let Self::Weights { shares, map, setting } = self {
            for (share, &(device, layers)) in split.iter_mut().zip(shares) {
                // SAFETY: the index is that of a device that ggml listed.
                devices.push(unsafe { sys::ggml_backend_dev_get(device) });
                *share = layers as f32;
                params.n_gpu_layers += i32::try_from(layers)?;
            }
            if !map {
                params.load_mode = sys::LLAMA_LOAD_MODE_NONE;
            }
            if let Some((key, number)) = setting {
                let [letters @ .., _] = &mut settings[0].key;
                letters.iter_mut().zip(key.bytes()).for_each(|(to, byte)| *to = byte as c_char);
                settings[0].tag = sys::LLAMA_KV_OVERRIDE_TYPE_INT;
                settings[0].__bindgen_anon_1.val_i64 = (*number).into();
            }
        }
        devices.push(std::ptr::null_mut());
        params.devices = devices.as_mut_ptr();
        params.tensor_split = split.as_ptr();
        params.kv_overrides = settings.as_ptr();
        // SAFETY: the lists are terminated and outlive the call, and the bindings' model is a
        // transparent wrapper of this pointer.
        let model = unsafe {
            let model = NonNull::new(sys::llama_model_load_from_file(name.as_ptr(), params));
            model.map(|model| std::mem::transmute::<NonNull<sys::llama_model>, LlamaModel>(model))
        };
        model.ok_or_else(|| {
            let advice = format!("if it is damaged, {}, and if memory is short", fetch_again(file));
            explain(&format!("cannot load {}; {advice}, {ADVICE}", file.display()))
        })
    }
}

/// Whether this is a Xeon with AMX. ggml would repack the weights for it, into a second copy that
/// the memory plan does not count, and its kernels for that copy crash if GCC 12 compiled them.
fn has_amx() -> bool {
    cfg_select! {
        target_arch = "x86_64" => std::arch::x86_64::__cpuid_count(7, 0).edx & (1 << 25) != 0,
        _ => false,
    }
}
