file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(culprit_engine STATIC ${sources})
target_link_libraries(culprit_engine PUBLIC culprit_base culprit_kernels nlohmann_json::nlohmann_json)

# The file formats of data/.
find_package(PkgConfig REQUIRED)
pkg_check_modules(formats REQUIRED IMPORTED_TARGET zlib libzip libpng libjpeg)
find_library(CSV_LIBRARY csv REQUIRED)
target_link_libraries(culprit_engine PRIVATE PkgConfig::formats ${CSV_LIBRARY})
target_compile_options(culprit_engine PRIVATE $<$<NOT:$<BOOL:${CULPRIT_SANITIZE}>>:-O2>)
target_compile_options(culprit_engine PRIVATE ${CULPRIT_QUICK_CLEARS})
# Loops over every pixel or value, which -O2 does not vectorise.
set_source_files_properties(data/image.cpp data/resample.cpp data/stored_array.cpp
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<BOOL:${CULPRIT_SANITIZE}>>:-O3>)
culprit_compile_by_folder(culprit_engine)
