# Looks for the CUDA toolkit. CULPRIT_HAS_CUDA: the GPU backend is built. CULPRIT_HAS_CUPTI: so is the
# launch probe. Without them culprit still builds, and says what it lacks when asked for a GPU.
set(CULPRIT_CUDA AUTO CACHE STRING "Build for the GPU: ON, OFF, or AUTO to do so if the toolkit is found")
set(CULPRIT_HAS_CUDA OFF)
set(CULPRIT_HAS_CUPTI OFF)
if(NOT CULPRIT_CUDA)
  return()
endif()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ENV CUDNN_ROOT PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} PATHS ENV CUDNN_ROOT PATH_SUFFIXES lib)
  find_path(CUPTI_INCLUDE_DIR cupti.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include)
endif()

if(CUDAToolkit_FOUND AND CUPTI_INCLUDE_DIR AND CUDA_cupti_LIBRARY)
  set(CULPRIT_HAS_CUPTI ON)
  add_library(culprit_cupti_headers INTERFACE)
  target_include_directories(culprit_cupti_headers SYSTEM INTERFACE ${CUPTI_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()

if(CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  set(CULPRIT_HAS_CUDA ON)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
  # Machine code for 8.0 also runs on 8.6 and 8.9, the RTX 30 and 40 series. For other GPUs the driver compiles
  # PTX, which must be older than they are: that of 12.0 would not do for a B200.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 120-real CACHE STRING "The GPUs to build for")
  enable_language(CUDA)
  # CMake 3.25 does not know that nvcc speaks C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")
endif()

if(CULPRIT_HAS_CUDA AND CULPRIT_HAS_CUPTI)
  message(STATUS "GPU support: CUDA ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")
elseif(CULPRIT_CUDA STREQUAL "AUTO")
  message(STATUS "GPU support is left out in part or in full: it needs CUDA 13, CUPTI and cuDNN 9")
else()
  message(FATAL_ERROR "CULPRIT_CUDA is on, but CUDA 13, CUPTI or cuDNN 9 was not found")
endif()
