# Builds ggml's CUDA backend as a plug-in, from the source in GGML_SOURCE with ggml.patch applied.
cmake_minimum_required(VERSION 3.21)
project(harness-cuda C CXX CUDA)

set(staging ${CMAKE_BINARY_DIR}/staging)
set(patched ${CMAKE_BINARY_DIR}/patched)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ggml.patch)
file(REMOVE_RECURSE ${staging})
file(COPY ${GGML_SOURCE}/ DESTINATION ${staging})
execute_process(
  COMMAND patch --strip=1 --fuzz=0 --forward --batch --input=${CMAKE_SOURCE_DIR}/ggml.patch
  WORKING_DIRECTORY ${staging} RESULT_VARIABLE patch_status)
if(NOT patch_status EQUAL 0)
  message(FATAL_ERROR "ggml.patch does not apply to ${GGML_SOURCE}")
endif()

# Unchanged files keep their modification times, so they are not compiled again.
file(GLOB_RECURSE files RELATIVE ${staging} ${staging}/*)
foreach(name IN LISTS files)
  cmake_path(GET name PARENT_PATH directory)
  file(MAKE_DIRECTORY ${patched}/${directory})
  file(COPY_FILE ${staging}/${name} ${patched}/${name} ONLY_IF_DIFFERENT)
endforeach()

set(BUILD_SHARED_LIBS ON)
# A build tree's own search path has an empty entry, which would be the working directory.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
foreach(option BACKEND_DL CUDA CUDA_FORCE_CUBLAS CUDA_GRAPHS)
  set(GGML_${option} ON CACHE BOOL "" FORCE)
endforeach()
foreach(option CPU NATIVE OPENMP CUDA_NCCL CCACHE)
  set(GGML_${option} OFF CACHE BOOL "" FORCE)
endforeach()
# The KV cache is always F16, so the other attention kernels would only lengthen the build.
set(GGML_CUDA_FA_QUANTS f16-f16 CACHE STRING "" FORCE)
add_subdirectory(${patched} ggml)

# cuBLAS stays unlinked. The program loads whichever major version is installed, before this plug-in.
get_target_property(libraries ggml-cuda LINK_LIBRARIES)
list(REMOVE_ITEM libraries CUDA::cublas)
list(TRANSFORM libraries REPLACE CUDA::cudart CUDA::cudart_static)
set_target_properties(ggml-cuda PROPERTIES LINK_LIBRARIES "${libraries}")
