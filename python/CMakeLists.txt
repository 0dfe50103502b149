# Builds the package into python/weft of the build tree, in the shape that it has in a wheel.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3.1 CONFIG REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} bindings/*.cpp)
nanobind_add_module(weft_python NB_SUPPRESS_WARNINGS ${sources})
weft_unite_folders(weft_python)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(weft_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_python PRIVATE weft fmt::fmt-header-only)
# See src/frontends/nccl for why it is no RUNPATH.
target_link_options(weft_python PRIVATE LINKER:--disable-new-dtags)
set(package ${CMAKE_CURRENT_BINARY_DIR}/weft)
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                             INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)

# For `weft preload`. Without the package it could not be imported, so only a build with that has it.
configure_file(preload/deep_ep.py ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/python/deep_ep.py COPYONLY)

if(SKBUILD)
  install(FILES preload/deep_ep.py DESTINATION lib/weft/python)
  install(TARGETS weft_python LIBRARY DESTINATION .)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/src/frontends/torch DESTINATION share/weft)
  return()
endif()

file(GLOB linked CONFIGURE_DEPENDS weft/*)
list(FILTER linked EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${package}/share/weft)
file(RELATIVE_PATH path ${package}/share/weft ${PROJECT_SOURCE_DIR}/src/frontends/torch)
file(CREATE_LINK ${path} ${package}/share/weft/torch SYMBOLIC)
foreach(path ${linked} ${PROJECT_SOURCE_DIR}/include ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  cmake_path(GET path FILENAME name)
  file(RELATIVE_PATH path ${package} ${path})
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
