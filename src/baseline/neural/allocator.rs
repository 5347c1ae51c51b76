//! Keeps the memory that one training step frees for the next.

/// Makes fine-tuning on a CPU about a fifth faster. By default glibc hands a step's tensors back
/// to the kernel, and the next step faults them in again.
///
/// This changes the allocator for the whole process, so the library never calls it.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TOP_PAD, 256 << 20)] {
        // SAFETY: these calls only move thresholds, under the allocator's own lock.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
