# Installs the licences of what is compiled into a self-contained build. Those of packages are where Debian keeps them.

# usage: weft_install_licence(NAME PATTERN...). It takes the first file that exists.
function(weft_install_licence name)
  foreach(pattern ${ARGN})
    file(GLOB found ${pattern})
    if(found)
      list(GET found 0 found)
      file(REAL_PATH ${found} found)
      install(FILES ${found} DESTINATION share/doc/weft/third-party RENAME ${name}.txt)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "A self-contained build must ship the licence of ${name}, which is in none of: ${ARGN}")
endfunction()

function(weft_install_licences)
  weft_install_licence(openssl /usr/share/doc/libssl-dev/copyright)
  weft_install_licence(Apache-2.0 /usr/share/common-licenses/Apache-2.0) # OpenSSL's notice only points to it.
  weft_install_licence(fmt /usr/share/doc/libfmt-dev/copyright)
  weft_install_licence(cli11 /usr/share/doc/libcli11-dev/copyright)
  weft_install_licence(nlohmann-json /usr/share/doc/nlohmann-json3-dev/copyright)
  # These two are loaded at run time, but their headers have inline code.
  if(VERBS_INCLUDE_DIR)
    weft_install_licence(rdma-core /usr/share/doc/libibverbs-dev/copyright)
  endif()
  if(PMIX_INCLUDE_DIR)
    weft_install_licence(pmix /usr/share/doc/libpmix-dev/copyright)
  endif()
  if(WEFT_HAS_CUDA)
    set(toolkit ${CUDAToolkit_BIN_DIR}/..)
    weft_install_licence(cuda-runtime ${toolkit}/EULA.txt ${toolkit}/*/nvidia_cuda_runtime-*/licenses/License.txt
                         /usr/share/doc/cuda-cudart-*/copyright /usr/share/doc/nvidia-cuda-dev/copyright)
  endif()
  if(WEFT_PYTHON)
    weft_install_licence(nanobind ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
    # nanobind's hash map has its licence only at the top of its header.
    file(READ ${nanobind_DIR}/../ext/robin_map/include/tsl/robin_map.h header)
    string(REGEX REPLACE "\\*/.*" "*/\n" notice "${header}")
    file(WRITE ${PROJECT_BINARY_DIR}/robin-map.txt "${notice}")
    weft_install_licence(robin-map ${PROJECT_BINARY_DIR}/robin-map.txt)
  endif()
endfunction()

cmake_language(DEFER CALL weft_install_licences) # By then nanobind has been found.
