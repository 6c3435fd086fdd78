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

# culprit_embed_table(TARGET NAME FILE...) lets them write `#include "NAME.inc"`, which expands to
# `{"<file name>", "<its text>"},` for each file.
function(culprit_embed_table target name)
  culprit_embed(${target} ${ARGN})
  list(TRANSFORM ARGN REPLACE "^(.*/)?([^/]+)$" "{\"\\2\",\n#include \"embedded/\\2.inc\"\n},\n" OUTPUT_VARIABLE rows)
  string(CONCAT table ${rows})
  file(CONFIGURE OUTPUT ${target}_generated/${name}.inc CONTENT "@table@" @ONLY)
endfunction()
