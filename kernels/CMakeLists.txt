file(GLOB sources CONFIGURE_DEPENDS *.cpp portable/*.cpp cpu/*.cpp)
add_library(culprit_kernels STATIC ${sources})
target_compile_options(culprit_kernels PRIVATE -O3)
target_link_libraries(culprit_kernels PUBLIC fmt::fmt)
