# culprit_embed(TARGET FILE...) lets TARGET's sources write `#include "embedded/<file name>.inc"`,
# which expands to that file's text as a string literal.
function(culprit_embed target)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}_generated)
  foreach(file IN LISTS ARGN)
    get_filename_component(path ${file} ABSOLUTE)
    get_filename_component(name ${file} NAME)
    file(READ ${path} text)
    file(CONFIGURE OUTPUT ${folder}/embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
