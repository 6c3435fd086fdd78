cmake_minimum_required(VERSION 3.22)
project(culprit VERSION 0.1.0 DESCRIPTION "Names the cause of a failed training run" LANGUAGES CXX)

option(CULPRIT_TESTS "Build the tests" ON)
option(CULPRIT_WERROR "Treat warnings as errors" OFF)
option(CULPRIT_UNITY "Compile the files of a folder together" ON)
option(CULPRIT_SANITIZE "Build with ASan and UBSan" OFF)

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Cuda.cmake)
include(cmake/Embed.cmake)
include(cmake/Unity.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# The build tree is laid out like an install, so the executable finds its modules the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/culprit)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(probes)
add_subdirectory(cli)
include(cmake/Install.cmake)

# What users run, without the tests.
add_custom_target(product DEPENDS culprit)
foreach(module culprit_cuda culprit_inject)
  if(TARGET ${module})
    add_dependencies(product ${module})
  endif()
endforeach()

if(CULPRIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
