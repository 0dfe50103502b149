if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_HIP_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_HIP_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(WEFT_SELF_CONTAINED "Need only the C and C++ runtimes of the system, as `./dev wheel` does" OFF)
if(WEFT_SELF_CONTAINED)
  # libweft hides these symbols, so the process may hold another OpenSSL too.
  set(OPENSSL_USE_STATIC_LIBS ON)
  add_compile_definitions(WEFT_SELF_CONTAINED)
endif()

# The build tree has the same shape as an installed one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Set-up code gains nothing from -O3, and takes longer to build with it.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options("$<$<COMPILE_LANGUAGE:CXX,HIP>:-Wall;-Wextra>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall>")
if(WEFT_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX,HIP>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
if(WEFT_SANITIZER)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${WEFT_SANITIZER};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${WEFT_SANITIZER})
endif()

# Compiles the C++ sources of each folder as one, which parses and instantiates what they share only once.
# WEFT_UNITE joins the folders too, but for those of other libraries' interfaces, whose names clash with ours.
function(weft_unite_folders target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    if(WEFT_UNITE AND NOT folder MATCHES ^frontends)
      set(folder all)
    endif()
    string(MAKE_C_IDENTIFIER "in_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
