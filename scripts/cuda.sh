# shellcheck shell=sh disable=SC2034,SC2154
# Finds a CUDA toolkit and the GPUs, and builds the CUDA plug-in. scripts/build and scripts/wheel use it.

TOOLKIT_PACKAGES='cuda-version=12.9 cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev'
GET_TOOLKIT="Load your cluster's CUDA module, install nvidia-cuda-toolkit with apt, or run: conda install -c conda-forge $TOOLKIT_PACKAGES"
CUDA_PLUGIN_BUILD=target/wheel-build/cuda

say() { echo "$*" >&2; }
fail() { say "$*"; exit 1; }

# Prints the first of the paths that exists.
find_first() {
  for path; do
    if [ -e "$path" ]; then echo "$path"; return; fi
  done
}

# Prints the compute capability of each kind of GPU, lowest first, such as 86.
list_nvidia_gpus() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n 's/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -nu
}

find_nvcc() {
  find_first "${CUDACXX:-}" "$(command -v nvcc)" ${CUDA_HOME:+"$CUDA_HOME/bin/nvcc"} ${CUDA_PATH:+"$CUDA_PATH/bin/nvcc"} \
    ${CUDA_ROOT:+"$CUDA_ROOT/bin/nvcc"} ${CONDA_PREFIX:+"$CONDA_PREFIX/bin/nvcc"} /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc
}

# Sets `architectures` to those in CUDA_COMPUTE_CAP, or else this machine's, that $nvcc supports.
choose_architectures() {
  requested=${CUDA_COMPUTE_CAP:-$(list_nvidia_gpus)}
  [ -n "$requested" ] || say "There is no GPU here, so this build is for A100s and newer. CUDA_COMPUTE_CAP=70 builds for V100s, and 75 for T4s."
  # A GPU that is newer than the toolkit compiles the PTX of the newest architecture below it.
  supported=$("$nvcc" --list-gpu-code | sed -n 's/^sm_\([0-9]*\)$/\1/p' | sort -n)
  architectures=$(for gpu in $(echo "${requested:-80}" | tr -d .); do echo "$supported" | awk -v gpu="$gpu" '$1 <= gpu' | tail -n 1; done | sort -nu)
  [ -n "$architectures" ] || fail "$nvcc is too new for a GPU of compute capability $requested. Use a CUDA 12 toolkit."
}

# Builds the plug-in in $CUDA_PLUGIN_BUILD/lib, with $nvcc and for $architectures. CUDAHOSTCXX may
# name the C++ compiler.
build_cuda_plugin() {
  # ggml compiles Blackwell's architectures to code that no other GPU runs, so they provide no PTX.
  ptx=$(echo "$architectures" | awk '$1 < 120' | tail -n 1)
  targets=$(echo "$architectures" | sed "/^$ptx\$/!s/\$/-real/" | paste -sd ';' -)
  manifest=$(cargo metadata --locked --format-version 1 | grep -o '"[^"]*/llama-cpp-sys-2[^"/]*/Cargo.toml"' | tr -d '"')
  ggml_source=${manifest%/*}/llama.cpp/ggml
  # CMake keeps the compilers of its first run, and objects from two toolkits link and then crash.
  settings="$ggml_source ${CUDAHOSTCXX:-} $nvcc $("$nvcc" --version | tail -n 1)"
  [ "$(cat $CUDA_PLUGIN_BUILD/settings 2>/dev/null)" = "$settings" ] || rm -rf $CUDA_PLUGIN_BUILD
  mkdir -p $CUDA_PLUGIN_BUILD
  echo "$settings" >$CUDA_PLUGIN_BUILD/settings
  say "Compiling the CUDA plug-in with $nvcc for $targets."
  cmake -S cuda -B $CUDA_PLUGIN_BUILD -DCMAKE_BUILD_TYPE=Release -DGGML_SOURCE="$ggml_source" \
    -DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_ARCHITECTURES="$targets" ${CUDAHOSTCXX:+-DCMAKE_CXX_COMPILER="$CUDAHOSTCXX"}
  cmake --build $CUDA_PLUGIN_BUILD --target ggml-cuda --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
