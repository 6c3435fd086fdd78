# $CULPRIT_TEST_PYTHON, or else python3, needs torch, tests/requirements.txt and tests/library-requirements.txt.
# Nothing is skipped without them.
set(name "watch: PyTorch programs")
set(environment CULPRIT=$<TARGET_FILE:culprit>)
set(scripts "")
if(CULPRIT_SANITIZE)
  # Python is not instrumented, so ASan has to be loaded before it, and with libstdc++, whose throw it wraps.
  foreach(library asan stdc++)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${library}.so
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    string(APPEND preload " ${path}")
  endforeach()
  list(JOIN sanitizers " " flags)
  list(APPEND environment "LD_PRELOAD=${preload}" ASAN_OPTIONS=detect_leaks=0
    "CXX=env -u LD_PRELOAD ${CMAKE_CXX_COMPILER} ${flags} -g1")
  set(name "watch: the adapter under sanitizers")
  set(scripts cases_test.py parity_test.py)
endif()

add_test(NAME ${name}
  COMMAND sh -c [[exec "${CULPRIT_TEST_PYTHON:-python3}" -B -m pytest -q -p no:cacheprovider "$@"]] sh ${scripts}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1800)
