# $CULPRIT_TEST_PYTHON, or else python3, needs torch, tests/requirements.txt and tests/library-requirements.txt.
# Nothing is skipped without them.
set(environment CULPRIT=$<TARGET_FILE:culprit>)
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.py)
if(CULPRIT_SANITIZE)
  # Python is not instrumented, so ASan has to be loaded before it, and with libstdc++, whose throw it wraps.
  foreach(library asan stdc++)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${library}.so
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    string(APPEND preload " ${path}")
  endforeach()
  list(JOIN sanitizers " " flags)
  list(APPEND environment "LD_PRELOAD=${preload}" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
    "CXX=env -u LD_PRELOAD ${CMAKE_CXX_COMPILER} ${flags} -g1")
  set(scripts cases_test.py parity_test.py)
endif()

foreach(script IN LISTS scripts)
  add_test(NAME watch/${script}
    COMMAND sh -c [[exec "${CULPRIT_TEST_PYTHON:-python3}" -B -m pytest -q -p no:cacheprovider "$0"]] ${script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  # The cost has these start first, so that no core is left idle behind a long one.
  set_tests_properties(watch/${script} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1800 COST 100)
endforeach()
