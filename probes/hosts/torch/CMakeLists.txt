# The adapter is compiled on the user's machine, against their PyTorch, so the executable carries its sources
# and the headers that they include.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py adapter/*)
set(headers core/debugger.h core/events.h core/history.h core/host.h core/journal.h core/libraries.h
  core/messages.h core/op.h core/python_layout.h core/rank_facts.h core/secrets.h core/site.h core/thinning.h
  rules/registry.h)
list(TRANSFORM headers PREPEND ../../ OUTPUT_VARIABLE headers)
set(table "")
foreach(file IN LISTS files headers)
  get_filename_component(name ${file} NAME)
  string(REPLACE "../../" "adapter/probes/" file ${file})
  string(APPEND table "{\"${file}\",\n#include \"embedded/${name}.inc\"\n},\n")
endforeach()
file(CONFIGURE OUTPUT table.inc CONTENT "${table}" @ONLY)

add_library(culprit_torch_sources STATIC sources.cpp)
target_include_directories(culprit_torch_sources PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
culprit_embed(culprit_torch_sources ${files} ${headers})

# The same sources with the project's warnings, and for clang-tidy. `./dev lint` names the interpreter.
set(CULPRIT_TORCH_PYTHON "" CACHE FILEPATH "A Python with PyTorch, against which to check the adapter")
if(CULPRIT_TORCH_PYTHON)
  execute_process(
    COMMAND ${CULPRIT_TORCH_PYTHON} -c [[
import importlib.util, sys, sysconfig
torch = importlib.util.find_spec("torch").submodule_search_locations[0]
print(sysconfig.get_path("include"), torch + "/include", sys.base_prefix + "/include", sep=";", end="")]]
    OUTPUT_VARIABLE folders COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS adapter/*.cpp)
  add_library(culprit_adapter OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(culprit_adapter SYSTEM PRIVATE ${folders})
  target_include_directories(culprit_adapter PRIVATE adapter)
  target_compile_definitions(culprit_adapter PRIVATE AT_PER_OPERATOR_HEADERS)
  target_compile_options(culprit_adapter PRIVATE -O0)
  set_target_properties(culprit_adapter PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
