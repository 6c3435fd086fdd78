# The rules and what they stand on. They are linked into the executable, and into the PyTorch adapter on a
# user's machine, so they take only header-only libraries.
file(GLOB_RECURSE rule_sources CONFIGURE_DEPENDS core/*.cpp rules/*.cpp)
file(GLOB rules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rules rules/*)
list(FILTER rules EXCLUDE REGEX "^registry\\.|\\.h$")
list(TRANSFORM rules REPLACE "^([a-z_0-9]+).*$" "CULPRIT_RULE(\\1)\n")
string(CONCAT rule_list ${rules})
file(CONFIGURE OUTPUT rule_list.inc CONTENT "@rule_list@" @ONLY)

# NAME is for linking into a program, and lib/culprit/libNAME.so for the adapter, which finds it at run time.
function(culprit_add_rules name)
  add_library(${name} STATIC ${rule_sources})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PUBLIC nlohmann_json::nlohmann_json PRIVATE fmt::fmt-header-only)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET default UNITY_BUILD ${CULPRIT_UNITY} UNITY_BUILD_BATCH_SIZE 16)

  add_library(${name}_shared SHARED $<TARGET_OBJECTS:${name}>)
  set_target_properties(${name}_shared PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX)
  target_link_options(${name}_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)
  install(TARGETS ${name}_shared DESTINATION lib/culprit)
endfunction()

culprit_add_rules(culprit_rules)
# PyTorch's older wheels, such as 2.4's, use libstdc++'s old strings.
culprit_add_rules(culprit_rules_old_abi)
target_compile_definitions(culprit_rules_old_abi PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
set_target_properties(culprit_rules_old_abi PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# Every op of a watched program comes through these.
set_source_files_properties(core/debugger.cpp core/history.cpp PROPERTIES COMPILE_OPTIONS -O2)

# These hold code that is loaded into other programs, and have targets of their own.
add_subdirectory(hosts/cuda)
add_subdirectory(hosts/torch)

file(GLOB sources CONFIGURE_DEPENDS *.cpp hosts/engine/*.cpp hosts/engine/gpu/*.cpp repair/*.cpp repair/script/*.cpp
  report/*.cpp rerun/*.cpp watch/*.cpp)
add_library(culprit_probes STATIC ${sources})
file(GLOB script_editor CONFIGURE_DEPENDS repair/script/culprit_edit/*.py)
culprit_embed_table(culprit_probes script_editor_sources ${script_editor})
target_link_libraries(culprit_probes PUBLIC culprit_engine culprit_cupti culprit_rules PRIVATE culprit_torch_sources util)
target_compile_definitions(culprit_probes PRIVATE CULPRIT_VERSION="${PROJECT_VERSION}")
add_dependencies(culprit_probes culprit_rules_shared culprit_rules_old_abi_shared)
culprit_compile_by_folder(culprit_probes)
