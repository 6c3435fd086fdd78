# Comparisons with PyTorch itself. CULPRIT_TEST_PYTHON names a Python that has it.
add_executable(describe_ops describe_ops.cpp)
target_link_libraries(describe_ops PRIVATE culprit_engine)
target_compile_options(describe_ops PRIVATE -O0)
set_target_properties(describe_ops PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# For `./dev bench --ops`.
add_executable(time_ops EXCLUDE_FROM_ALL time_ops.cpp)
target_link_libraries(time_ops PRIVATE culprit_engine)
set_target_properties(time_ops PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME "oracle: ops agree with PyTorch"
         COMMAND sh -c [[test -n "$CULPRIT_TEST_PYTHON" || exit 77 && exec "$CULPRIT_TEST_PYTHON" "$@"]] sh
                 ${CMAKE_CURRENT_SOURCE_DIR}/compare_ops.py $<TARGET_FILE:describe_ops>)
set_tests_properties("oracle: ops agree with PyTorch" PROPERTIES SKIP_RETURN_CODE 77)
