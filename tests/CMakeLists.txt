find_package(Catch2 REQUIRED)
include(Catch)

add_library(culprit_test_main STATIC support/main.cpp)
target_link_libraries(culprit_test_main PUBLIC Catch2::Catch2)
target_compile_definitions(culprit_test_main PUBLIC CULPRIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(culprit_test_main PUBLIC -O0)

# One executable for each folder of tests: tests/engine/data builds test_engine_data.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER sources EXCLUDE REGEX "^cuda/")
foreach(source IN LISTS sources)
  get_filename_component(folder ${source} DIRECTORY)
  string(REPLACE "/" "_" suite ${folder})
  string(REGEX MATCH "^[a-z]+" layer ${folder})
  if(NOT TARGET test_${suite})
    add_executable(test_${suite})
    target_link_libraries(test_${suite} PRIVATE culprit_test_main culprit_${layer})
    set_target_properties(test_${suite} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    catch_discover_tests(test_${suite} TEST_PREFIX "${folder}: ")
    list(APPEND suites test_${suite})
  endif()
  target_sources(test_${suite} PRIVATE ${source})
endforeach()

target_sources(test_kernels PRIVATE kernels/harness.cpp kernels/reference_backend.cpp kernels/tested_device.cpp)
foreach(suite IN LISTS suites)
  culprit_compile_by_folder(${suite})
endforeach()

foreach(width 4 8)
  add_test(NAME "kernels: vectors of at most ${width} floats" COMMAND test_kernels)
  set_tests_properties("kernels: vectors of at most ${width} floats" PROPERTIES ENVIRONMENT CULPRIT_VECTOR_WIDTH=${width})
endforeach()

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.py cli/*_test.py)
foreach(script IN LISTS scripts)
  add_test(NAME ${script}
    COMMAND sh -c [[exec "${CULPRIT_TEST_PYTHON:-python3}" -B -m pytest -q -p no:cacheprovider "$0"]] ${script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${script} PROPERTIES ENVIRONMENT CULPRIT=$<TARGET_FILE:culprit>)
endforeach()

add_subdirectory(oracle)

if(CULPRIT_HAS_CUDA AND CULPRIT_HAS_CUPTI)
  add_subdirectory(cuda)
endif()

add_subdirectory(watch)
