file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(culprit_engine STATIC ${sources})
target_link_libraries(culprit_engine PUBLIC culprit_kernels nlohmann_json::nlohmann_json)
