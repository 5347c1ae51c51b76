//! Watches a context's graph as llama.cpp computes it, to widen sums and to read hidden states.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use llama_cpp_sys_2 as sys;

/// What llama.cpp's scheduler shows each node to.
#[derive(Default)]
pub(super) struct Observer(Mutex<Tap>);

#[derive(Default)]
struct Tap {
    /// The name of the node to read, if hidden states are wanted.
    node: Option<CString>,
    /// That node's values in this batch, once it has been computed.
    states: Option<Vec<f32>>,
}

impl Observer {
    /// Ends every later batch after this many layers, and keeps the hidden states there.
    pub fn stop_after(&self, layers: usize) -> Result<()> {
        self.tap().node = Some(CString::new(format!("l_out-{}", layers - 1))?);
        Ok(())
    }

    /// The last batch's hidden states, token by token. They must be taken before the next batch.
    pub fn take_states(&self) -> Option<Vec<f32>> {
        self.tap().states.take()
    }

    fn tap(&self) -> MutexGuard<'_, Tap> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The scheduler first asks whether a node's values are wanted. If so, it computes up to that
    /// node and calls again. Where none is wanted, the graph is computed in one piece.
    pub unsafe extern "C" fn visit(
        node: *mut sys::ggml_tensor,
        asking: bool,
        observer: *mut c_void,
    ) -> bool {
        // SAFETY: the user data is the lane's observer, which outlives its context. The node is
        // live, its name is terminated, a product has sources, and the buffer has the node's size.
        unsafe {
            let mut tap = (*observer.cast::<Self>()).tap();
            if !asking {
                let mut states = vec![0f32; sys::ggml_nbytes(node) / size_of::<f32>()];
                let bytes = size_of_val(&states[..]);
                sys::ggml_backend_tensor_get(node, states.as_mut_ptr().cast(), 0, bytes);
                tap.states = Some(states);
                return true;
            }
            // CUDA and Vulkan otherwise add up a product with an F16 matrix in 16 bits, which
            // moved SmolLM2-135M's probabilities by 0.057.
            let product = matches!((*node).op, sys::GGML_OP_MUL_MAT | sys::GGML_OP_MUL_MAT_ID);
            if product && (*(*node).src[0]).type_ == sys::GGML_TYPE_F16 {
                sys::ggml_prec_set_acc(node, sys::GGML_PREC_F32);
            }
            if tap.states.is_none() {
                return tap.node.as_deref() == Some(CStr::from_ptr((*node).name.as_ptr()));
            }
            // The layers above are skipped. Experts are still ranked, because the scheduler reads
            // their indices to copy them to a GPU.
            if (*node).op != sys::GGML_OP_ARGSORT {
                (*node).flags &= !(sys::GGML_TENSOR_FLAG_COMPUTE as i32);
            }
            false
        }
    }
}
