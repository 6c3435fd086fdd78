find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(pugixml REQUIRED)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources main.cpp)
add_library(culprit_cli STATIC ${sources})
target_link_libraries(culprit_cli
  PUBLIC culprit_probes
  PRIVATE CLI11::CLI11 pugixml::pugixml spdlog::spdlog PkgConfig::utf8proc ZLIB::ZLIB)

file(GLOB pages CONFIGURE_DEPENDS ../docs/rules/*.md)
culprit_embed(culprit_cli commands/starter.json report/report.css ${pages})
list(TRANSFORM pages REPLACE "^.*/(.*)\\.md$" "{\"\\1\",\n#include \"embedded/\\1.md.inc\"\n},\n")
string(CONCAT page_table ${pages})
file(CONFIGURE OUTPUT culprit_cli_generated/rule_pages.inc CONTENT "@page_table@" @ONLY)

file(GLOB helper CONFIGURE_DEPENDS import/culprit_import/*.py)
culprit_embed_table(culprit_cli import_sources ${helper})
culprit_embed(culprit_cli export/script_support.py)

add_executable(culprit main.cpp)
target_link_libraries(culprit PRIVATE culprit_cli)
culprit_compile_by_folder(culprit_cli)
