//! GGUF headers, through ggml's own reader and writer.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result, ensure};
use llama_cpp_sys_2 as sys;

use super::backend::{explain, quiet};

/// A metadata value, of the kinds that matter here.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(u32),
    Real(f32),
    Flag(bool),
    Text(String),
}

/// A tensor as a header lists it.
pub struct Listed {
    pub name: String,
    pub kind: sys::ggml_type,
    pub numbers: u64,
    pub bytes: u64,
}

/// The metadata and tensor list of a GGUF file.
pub struct Header(NonNull<sys::gguf_context>);

impl Header {
    /// Reads a file's header, and checks that the tensors it lists are all there.
    pub fn read(path: &Path) -> Result<Self> {
        quiet();
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let length = file.len();
        let name = CString::new(path.as_os_str().as_encoded_bytes())?;
        let params = sys::gguf_init_params { no_alloc: true, ctx: null_mut() };
        // SAFETY: the name is a terminated string, and no ggml context is asked for.
        let context = NonNull::new(unsafe { sys::gguf_init_from_file(name.as_ptr(), params) });
        let damaged = format!(
            "{} is not a whole GGUF file; {}",
            path.display(),
            crate::disk::fetch_again(path)
        );
        let named = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("gguf"));
        let other = format!("{} is neither a GGUF file nor a checkpoint's folder", path.display());
        let header = Self(context.ok_or_else(|| explain(if named { &damaged } else { &other }))?);
        let raw = header.0.as_ptr();
        // SAFETY: the context is live, and every index is below its count of tensors.
        let end = unsafe {
            let ends = (0..sys::gguf_get_n_tensors(raw)).map(|at| {
                sys::gguf_get_tensor_offset(raw, at)
                    .saturating_add(sys::gguf_get_tensor_size(raw, at))
            });
            ends.max().map_or(0, |end| end.saturating_add(header.data_offset()))
        };
        ensure!(end as u64 <= length, "{damaged}: it has {length} of {end} bytes");
        Ok(header)
    }

    pub fn empty() -> Result<Self> {
        // SAFETY: it takes no arguments, and a null result is caught.
        NonNull::new(unsafe { sys::gguf_init_empty() }).map(Self).context("out of memory")
    }

    /// Where the tensors start in the file that was read.
    pub fn data_offset(&self) -> usize {
        // SAFETY: the context is live.
        unsafe { sys::gguf_get_data_offset(self.0.as_ptr()) }
    }

    pub fn keys(&self) -> Vec<String> {
        let raw = self.0.as_ptr();
        // SAFETY: the context is live, and every index is below its count of keys.
        unsafe {
            let keys =
                (0..sys::gguf_get_n_kv(raw)).map(|at| CStr::from_ptr(sys::gguf_get_key(raw, at)));
            keys.map(|key| key.to_string_lossy().into_owned()).collect()
        }
    }

    pub fn tensors(&self) -> Vec<Listed> {
        let raw = self.0.as_ptr();
        // SAFETY: the context is live, and every index is below its count of tensors.
        unsafe {
            let listed = |at| {
                let name = CStr::from_ptr(sys::gguf_get_tensor_name(raw, at))
                    .to_string_lossy()
                    .into_owned();
                let (kind, bytes) =
                    (sys::gguf_get_tensor_type(raw, at), sys::gguf_get_tensor_size(raw, at) as u64);
                let numbers =
                    bytes / sys::ggml_type_size(kind) as u64 * sys::ggml_blck_size(kind) as u64;
                Listed { name, kind, numbers, bytes }
            };
            (0..sys::gguf_get_n_tensors(raw)).map(listed).collect()
        }
    }

    pub fn get(&self, key: &str) -> Option<Value> {
        let (raw, key) = (self.0.as_ptr(), CString::new(key).ok()?);
        // SAFETY: the index comes from ggml, and each getter is called only for its own type.
        unsafe {
            let at = Some(sys::gguf_find_key(raw, key.as_ptr())).filter(|&at| at >= 0)?;
            Some(match sys::gguf_get_kv_type(raw, at) {
                sys::GGUF_TYPE_UINT16 => Value::Number(sys::gguf_get_val_u16(raw, at).into()),
                sys::GGUF_TYPE_UINT32 => Value::Number(sys::gguf_get_val_u32(raw, at)),
                sys::GGUF_TYPE_BOOL => Value::Flag(sys::gguf_get_val_bool(raw, at)),
                sys::GGUF_TYPE_STRING => Value::Text(
                    CStr::from_ptr(sys::gguf_get_val_str(raw, at)).to_string_lossy().into_owned(),
                ),
                _ => return None,
            })
        }
    }

    /// Whether it has LongRoPE's second set of rotary factors, for long prompts.
    pub fn has_long_factors(&self) -> bool {
        self.tensors().iter().any(|tensor| tensor.name.contains("rope_factors_long"))
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        if let Value::Number(number) = self.get(key)? { Some(number) } else { None }
    }

    pub fn text(&self, key: &str) -> Option<String> {
        if let Value::Text(text) = self.get(key)? { Some(text) } else { None }
    }

    pub fn set(&mut self, key: &str, value: Value) -> Result<()> {
        let (raw, key) = (self.0.as_ptr(), CString::new(key)?);
        // SAFETY: the context is live, and ggml copies the strings.
        unsafe {
            match value {
                Value::Number(number) => sys::gguf_set_val_u32(raw, key.as_ptr(), number),
                Value::Real(real) => sys::gguf_set_val_f32(raw, key.as_ptr(), real),
                Value::Flag(flag) => sys::gguf_set_val_bool(raw, key.as_ptr(), flag),
                Value::Text(text) => {
                    sys::gguf_set_val_str(raw, key.as_ptr(), CString::new(text)?.as_ptr())
                }
            }
        }
        Ok(())
    }

    /// Lists a tensor by the numbers in a row, the rows in a matrix, and its matrices. The name
    /// must be new, and a row a multiple of the type's block.
    pub fn add_tensor(
        &mut self,
        name: &str,
        kind: sys::ggml_type,
        shape: [usize; 3],
    ) -> Result<()> {
        let (name, [width, rows, matrices]) = (CString::new(name)?, shape.map(|size| size as i64));
        // SAFETY: the scratch context has room for one tensor without data, which gguf copies.
        unsafe {
            let params = sys::ggml_init_params {
                mem_size: sys::ggml_tensor_overhead(),
                mem_buffer: null_mut(),
                no_alloc: true,
            };
            let scratch = sys::ggml_init(params);
            let tensor = sys::ggml_new_tensor_3d(scratch, kind, width, rows, matrices);
            sys::gguf_add_tensor(self.0.as_ptr(), sys::ggml_set_name(tensor, name.as_ptr()));
            sys::ggml_free(scratch);
        }
        Ok(())
    }

    /// The header as it starts a file, padded up to the first tensor.
    pub fn to_bytes(&self) -> Vec<u8> {
        // SAFETY: the buffer has the size that ggml asks for.
        unsafe {
            let mut bytes = vec![0; sys::gguf_get_meta_size(self.0.as_ptr())];
            sys::gguf_get_meta_data(self.0.as_ptr(), bytes.as_mut_ptr().cast());
            bytes
        }
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and is not used again.
        unsafe { sys::gguf_free(self.0.as_ptr()) }
    }
}
