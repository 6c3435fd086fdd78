# $CULPRIT_TEST_PYTHON, or else python3, needs torch and tests/requirements.txt. Nothing is skipped without them.
add_test(NAME "watch: PyTorch programs"
  COMMAND sh -c [[exec "${CULPRIT_TEST_PYTHON:-python3}" -B -m pytest -q -p no:cacheprovider]]
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties("watch: PyTorch programs" PROPERTIES ENVIRONMENT CULPRIT=$<TARGET_FILE:culprit> TIMEOUT 1800)
