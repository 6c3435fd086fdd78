# The adapter is compiled on the user's machine, against their PyTorch, so the executable carries its sources.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py adapter/*)
set(table "")
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME)
  string(APPEND table "{\"${file}\",\n#include \"embedded/${name}.inc\"\n},\n")
endforeach()
file(CONFIGURE OUTPUT table.inc CONTENT "${table}" @ONLY)

add_library(culprit_torch_sources STATIC sources.cpp)
target_include_directories(culprit_torch_sources PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
culprit_embed(culprit_torch_sources ${files})
