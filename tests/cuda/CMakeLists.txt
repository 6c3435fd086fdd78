# Tests that need the CUDA toolkit. Those tagged [gpu] also need a device, and are skipped without one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fakes)
# So that they find the fakes when they are carried to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# add_cuda_tests(FOLDER LIBRARY...) builds test_cuda_FOLDER.
function(add_cuda_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_cuda_${folder} ${sources})
  target_link_libraries(test_cuda_${folder} PRIVATE culprit_test_main ${ARGN})
  catch_discover_tests(test_cuda_${folder} TEST_PREFIX "cuda/${folder}: "
    PROPERTIES SKIP_REGULAR_EXPRESSION "skipped, no usable GPU")
endfunction()

set(cubin_dir ${PROJECT_BINARY_DIR}/tests/cubins)
file(MAKE_DIRECTORY ${cubin_dir})
foreach(architecture 75 90 120)
  set(cubin ${cubin_dir}/traps_sm_${architecture}.cubin)
  add_custom_command(OUTPUT ${cubin} DEPENDS fixtures/traps.cu fixtures/traps.h
    COMMAND ${CMAKE_CUDA_COMPILER} -cubin -std=c++20 -arch=sm_${architecture} -I${PROJECT_SOURCE_DIR}
            -o ${cubin} ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/traps.cu)
  list(APPEND cubins ${cubin})
endforeach()
add_custom_target(trap_cubins DEPENDS ${cubins})

# These take the sonames of the real libraries, so the probe finds them already loaded.
add_library(fake_cupti SHARED fakes/cupti.cpp)
add_library(fake_driver SHARED fakes/driver.cpp)
set_target_properties(fake_cupti PROPERTIES OUTPUT_NAME cupti SOVERSION ${CUDAToolkit_VERSION_MAJOR})
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(fake_cupti fake_driver PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(fake_cupti PUBLIC culprit_cupti_headers)
target_link_libraries(fake_driver PUBLIC fake_cupti)
add_dependencies(fake_driver trap_cubins)

# With debug information, from which the probe reads a launch's line. A tail call would drop its frame.
add_library(traps STATIC fixtures/traps.cu)
add_library(fake_traps STATIC fakes/traps.cpp)
target_link_libraries(fake_traps PUBLIC fake_driver)
foreach(prefix "" fake_)
  target_compile_options(${prefix}traps PRIVATE -g $<$<COMPILE_LANGUAGE:CXX>:-O0>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-inline> $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-optimize-sibling-calls>)
  add_executable(${prefix}trap_program fixtures/trap_program.cpp)
  target_link_libraries(${prefix}trap_program PRIVATE ${prefix}traps)
  add_executable(${prefix}trap_in_run fixtures/trap_in_run.cpp)
  target_link_libraries(${prefix}trap_in_run PRIVATE ${prefix}traps culprit_probes)
  add_library(${prefix}extension MODULE fixtures/extension.cpp)
  target_link_libraries(${prefix}extension PRIVATE ${prefix}traps)
  set_target_properties(${prefix}extension PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

# The probe knows PyTorch by the name of the library that launches, so that frame must stay too.
add_library(fake_torch SHARED fakes/torch.cpp)
set_target_properties(fake_torch PROPERTIES OUTPUT_NAME torch_cuda CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/torch)
target_compile_options(fake_torch PRIVATE -O0)
target_link_libraries(fake_torch PRIVATE fake_driver)
add_executable(fake_torch_program fakes/torch_program.cpp)
target_link_libraries(fake_torch_program PRIVATE fake_torch fake_traps)

add_cuda_tests(cupti culprit_call_site fake_driver)
add_cuda_tests(traps nlohmann_json::nlohmann_json)
add_dependencies(test_cuda_traps culprit_cuda culprit_inject simulated_cuda
  trap_program fake_trap_program trap_in_run fake_trap_in_run fake_torch_program)

file(GLOB sources CONFIGURE_DEPENDS simulator/*.cpp)
add_library(simulated_cuda MODULE ${sources})
target_link_libraries(simulated_cuda PRIVATE culprit_cuda_host fake_driver)

add_cuda_tests(module culprit_kernels)
add_dependencies(test_cuda_module culprit_cuda simulated_cuda)

add_cuda_tests(simulated culprit_kernels fake_driver)
add_dependencies(test_cuda_simulated simulated_cuda)

add_test(NAME "cuda/kernels: on a simulated GPU" COMMAND ${CMAKE_COMMAND} -E env CULPRIT_TEST_DEVICE=cuda
  CULPRIT_CUDA_MODULE=$<TARGET_FILE:simulated_cuda> $<TARGET_FILE:test_kernels>)
add_test(NAME "cuda/kernels: on a GPU" COMMAND ${CMAKE_COMMAND} -E env CULPRIT_TEST_DEVICE=cuda $<TARGET_FILE:test_kernels>)
set_tests_properties("cuda/kernels: on a GPU" PROPERTIES SKIP_REGULAR_EXPRESSION "skipped, no usable GPU")
