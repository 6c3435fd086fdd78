find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package would ask for OpenCL's headers, which only its GPU engine uses.
find_library(ONEDNN_LIBRARY dnnl REQUIRED)
find_path(ONEDNN_INCLUDE_DIR dnnl.hpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp portable/*.cpp cpu/*.cpp)
add_library(culprit_kernels STATIC ${sources})
# Nothing reads errno or floating-point traps, and keeping them would stop loops from vectorising.
# NaN and infinities behave as they should.
target_compile_options(culprit_kernels PRIVATE -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast)
# Shapes and launches are small structs, which g++'s default tuning clears with `rep stos`. That is slow to start, and took
# up to a tenth of a small op's time. This tuning stores vectors, and uses no instruction that an older processor lacks.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(CULPRIT_QUICK_CLEARS -mtune=skylake CACHE INTERNAL "")
endif()
set_source_files_properties(layout.cpp portable/elementwise.cpp PROPERTIES COMPILE_OPTIONS "${CULPRIT_QUICK_CLEARS}")
# Elementwise loops are a few instructions long, and take twice the time where they cross a cache line.
set_source_files_properties(cpu/blocks.cpp cpu/map.cpp PROPERTIES COMPILE_OPTIONS -falign-loops=64)
target_include_directories(culprit_kernels SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
target_link_libraries(culprit_kernels PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX ${ONEDNN_LIBRARY})

if(CULPRIT_HAS_CUDA)
  add_subdirectory(cuda)
endif()
