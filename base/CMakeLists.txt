file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(culprit_base STATIC ${sources})
target_link_libraries(culprit_base PUBLIC fmt::fmt)
culprit_compile_by_folder(culprit_base)
