# Sets WEFT_GPU to cuda, hip or nothing. The target weft_gpu_runtime is the vendor's runtime, if there is one.

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)

add_library(weft_gpu_runtime INTERFACE)
if(WEFT_HIP)
  include(${CMAKE_CURRENT_LIST_DIR}/Hip.cmake)
  set(WEFT_GPU hip)
  set(WEFT_KERNEL_LANGUAGE HIP)
  target_link_libraries(weft_gpu_runtime INTERFACE ${HIP_LIBRARY} ${HSA_LIBRARY})
  target_include_directories(weft_gpu_runtime SYSTEM INTERFACE ${HIP_INCLUDE_DIR})
elseif(WEFT_HAS_CUDA)
  set(WEFT_GPU cuda)
  set(WEFT_KERNEL_LANGUAGE CUDA)
  target_link_libraries(weft_gpu_runtime INTERFACE CUDA::cudart_static)
else()
  set(WEFT_GPU "")
  set(WEFT_KERNEL_LANGUAGE CXX)
endif()

# Gives these .cu files to the GPU's compiler, or without one to the host's.
function(weft_kernel_sources)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE ${WEFT_KERNEL_LANGUAGE})
endfunction()
