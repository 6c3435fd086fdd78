# Linked into the executable and into the injection library, so it depends on nothing of the engine.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(culprit_cupti STATIC ${sources})
target_link_libraries(culprit_cupti PUBLIC culprit_rules PRIVATE ${CMAKE_DL_LIBS})
# It runs in every launch of a watched program.
target_compile_options(culprit_cupti PRIVATE -O2)

if(NOT CULPRIT_HAS_CUPTI)
  target_sources(culprit_cupti PRIVATE binding/absent.cpp)
  return()
endif()

target_sources(culprit_cupti PRIVATE
  binding/activity.cpp binding/driver_call.cpp binding/library.cpp binding/subscription.cpp)
target_link_libraries(culprit_cupti PRIVATE culprit_cupti_headers)
get_filename_component(folder ${CUDA_cupti_LIBRARY} DIRECTORY)
set_source_files_properties(binding/library.cpp PROPERTIES COMPILE_DEFINITIONS
  "CULPRIT_CUPTI_FOLDER=\"${folder}\";CULPRIT_CUPTI_SONAME=\"libcupti.so.${CUDAToolkit_VERSION_MAJOR}\"")

# libbacktrace comes with GCC.
add_library(culprit_call_site STATIC inject/call_site.cpp inject/launcher.cpp)
target_link_libraries(culprit_call_site PUBLIC culprit_cupti PRIVATE backtrace)

add_library(culprit_inject MODULE inject/inject.cpp)
target_link_libraries(culprit_inject PRIVATE culprit_call_site)
target_link_options(culprit_inject PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/inject/exports.map LINKER:-z,nodelete)
install(TARGETS culprit_inject DESTINATION lib/culprit)
