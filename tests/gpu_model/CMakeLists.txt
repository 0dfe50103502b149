# It takes the place of libcuda.so.1 once a test has loaded it by its path. No file has that name.
add_library(gpu_model SHARED driver/address_space.cpp driver/devices.cpp driver/memory.cpp driver/streams.cpp
                             driver/unsupported.cpp)
set_target_properties(gpu_model PROPERTIES UNITY_BUILD ON NO_SONAME ON)
set_source_files_properties(driver/unsupported.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(gpu_model PRIVATE ..)
target_include_directories(gpu_model SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(gpu_model PRIVATE -O0)
target_link_options(gpu_model PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,nodelete LINKER:-Bsymbolic)

add_library(nvml_model SHARED nvml.cpp)
set_target_properties(nvml_model PROPERTIES NO_SONAME ON)
target_include_directories(nvml_model PRIVATE ..)
target_link_options(nvml_model PRIVATE LINKER:-soname,libnvidia-ml.so.1)
add_dependencies(gpu_model nvml_model)

add_library(gpu_model_runtime OBJECT runtime.cpp)
target_include_directories(gpu_model_runtime PRIVATE ..)
target_compile_options(gpu_model_runtime PRIVATE -O0)
target_link_libraries(gpu_model_runtime PRIVATE weft_objects)
target_link_options(gpu_model_runtime INTERFACE LINKER:--wrap=cudaFuncGetAttributes,--wrap=cudaGetFuncBySymbol)

# The same for libweft, so that the command runs on the model.
add_library(weft_on_gpu_model SHARED)
set_target_properties(weft_on_gpu_model PROPERTIES NO_SONAME ON)
target_link_libraries(weft_on_gpu_model PRIVATE weft_objects gpu_model_runtime)
target_link_options(weft_on_gpu_model PRIVATE LINKER:-soname,$<TARGET_SONAME_FILE_NAME:weft>
                                              LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
