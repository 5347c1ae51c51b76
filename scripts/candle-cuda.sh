# shellcheck shell=sh disable=SC2154
# Sets up the `cuda` feature, with which candle trains the neural baselines on a GPU. Unlike the
# plug-in, candle links CUDA's libraries into the program. Part of scripts/build, on Linux.

# Sets `library` to the path of one of the toolkit's, as NVIDIA, conda, apt or a module lays them out.
require_library() {
  library=$({
    for root in "$(dirname "$nvcc")/.." "$(dirname "$(readlink -f "$nvcc")")/.."; do
      find_first "$root"/targets/*/lib/"$1" "$root/lib64/$1" "$root"/lib/*-linux-gnu/"$1" "$root/lib/$1" "$root/../../math_libs/lib64/$1"
    done
    echo "${LIBRARY_PATH:-}:${LD_LIBRARY_PATH:-}" | tr : '\n' | while read -r directory; do find_first "${directory:-/nowhere}/$1"; done
  } | head -n 1)
  [ -n "$library" ] || fail "The CUDA toolkit of $nvcc has no $1. $GET_TOOLKIT"
  library=$(readlink -f "$library")
}

# The dependencies' build scripts know only NVIDIA's own layout, so they get a directory of links.
link_libraries() {
  mkdir -p "$1/lib64"
  for name in cudart cublas cublasLt curand nvrtc; do
    require_library "lib$name.so"
    ln -sf "$library" "$1/lib64/lib$name.so"
    case :${LD_RUN_PATH:-}: in *":${library%/*}:"*) ;; *) LD_RUN_PATH=${LD_RUN_PATH:+$LD_RUN_PATH:}${library%/*} ;; esac
  done
  export CUDA_HOME="$1" LD_RUN_PATH
}

# A program that is linked to the driver cannot start on a login node, even to download or merge.
# So it is linked to an auxiliary filter: the loader takes each function from the driver where
# there is one, and otherwise from this library, where it returns CUDA_ERROR_STUB_LIBRARY.
make_driver_optional() {
  require_library stubs/libcuda.so
  filter=libharness-cuda-driver.so
  mkdir -p "$2"
  nm --dynamic --defined-only "$library" | awk '$2 == "T" && $3 ~ /^cu/ { print "int " $3 "(void) { return 34; }" }' |
    cc -shared -fPIC -x c - -Wl,-soname,$filter,--auxiliary,libcuda.so.1 -o "$2/$filter"
  ln -sf "$2/$filter" "$1/lib64/libcuda.so"
  LD_RUN_PATH=$2:$LD_RUN_PATH
}

# Takes the directory in which the program's libraries are installed.
set_up_candle() {
  [ "$(command -v nvcc)" = "$nvcc" ] || PATH=$(dirname "$nvcc"):$PATH
  # From 90 on, candle's kernels would load on that one architecture alone.
  CUDA_COMPUTE_CAP=$(printf '%s\n89\n' "$architectures" | sort -n | head -n 1)
  export CUDA_COMPUTE_CAP
  link_libraries "$PWD/target/cuda-links"
  make_driver_optional "$PWD/target/cuda-links" "$1"
}
