file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
if(WEFT_GPU)
  list(TRANSFORM sources REPLACE no_gpu.cpp gpu.cu)
  weft_kernel_sources(gpu.cu)
endif()

# The tests link these objects too, beside libweft's.
add_library(nccl_objects OBJECT ${sources})
target_include_directories(nccl_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nccl_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS} weft_gpu_runtime)
weft_unite_folders(nccl_objects)

# In a folder of its own, so that only programs that ask for it get it in NCCL's place.
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft)
add_library(weft_nccl SHARED ${PROJECT_SOURCE_DIR}/src/base/thread.cpp)
target_link_libraries(weft_nccl PRIVATE nccl_objects weft)
set_target_properties(weft_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${folder}
                                           INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
# A RUNPATH would hide the program's own RPATH, and so give a Python from conda the system's older libstdc++.
target_link_options(weft_nccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                      LINKER:--disable-new-dtags LINKER:-z,nodelete LINKER:-z,defs)

# A profiler defines ncclSend, and calls pncclSend.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS api.hpp)
file(READ api.hpp declarations)
string(REGEX MATCHALL " nccl[A-Za-z0-9]+\\(" aliases "${declarations}")
list(TRANSFORM aliases REPLACE " (.+)\\(" "LINKER:--defsym=p\\1=\\1")
target_link_options(weft_nccl PRIVATE ${aliases})

# A name that no other NCCL has, for `weft preload` where it cannot give a path.
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK libnccl.so.2 ${folder}/libweft_nccl.so SYMBOLIC)
install(FILES ${folder}/libweft_nccl.so DESTINATION lib/weft)
install(TARGETS weft_nccl LIBRARY DESTINATION lib/weft)
