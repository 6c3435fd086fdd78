# `cmake --install`, CPack's archive and the wheel all get this one relocatable layout.
option(CULPRIT_BUNDLE_LIBRARIES "Install the shared libraries that culprit links, other than CUDA's" ON)

# Otherwise CMake would reserve room in the built executable with empty entries, which mean the current folder.
set_target_properties(culprit PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS culprit DESTINATION bin)
install(DIRECTORY schemas DESTINATION share/culprit)
install(DIRECTORY docs/ DESTINATION share/doc/culprit)

set(completion ${PROJECT_BINARY_DIR}/completion.bash)
install(CODE "execute_process(COMMAND \"$<TARGET_FILE:culprit>\" completion OUTPUT_FILE \"${completion}\"
                              COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${completion} DESTINATION share/bash-completion/completions RENAME culprit)

if(CULPRIT_BUNDLE_LIBRARIES)
  # RPATH, unlike RUNPATH, also serves the libraries that those libraries need.
  target_link_options(culprit PRIVATE LINKER:--disable-new-dtags)
  set_property(TARGET culprit APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib/culprit)
  install(CODE "set(executable \"$<TARGET_FILE:culprit>\")")
  install(SCRIPT cmake/BundleLibraries.cmake)
endif()

# The licences of the bundled libraries, and of those that are compiled in.
set(compiled_in "")
foreach(header CLI/CLI.hpp dtl/dtl.hpp fmt/format.h nlohmann/json.hpp spdlog/spdlog.h)
  string(MAKE_C_IDENTIFIER "CULPRIT_HEADER_${header}" found)
  find_file(${found} ${header})
  list(APPEND compiled_in ${${found}})
endforeach()
if(CULPRIT_HAS_CUPTI)
  find_library(BACKTRACE_LIBRARY libbacktrace.a HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  list(APPEND compiled_in ${BACKTRACE_LIBRARY})
endif()
install(CODE "set(compiled_in \"${compiled_in}\")
              set(staging \"${PROJECT_BINARY_DIR}/licenses\")")
install(SCRIPT cmake/Licenses.cmake)

# The GPU backend holds the CUDA runtime and CUB, which need not have come from a Debian package.
if(CULPRIT_HAS_CUDA)
  set(licenses share/doc/culprit/licenses)
  get_filename_component(toolkit ${CUDAToolkit_BIN_DIR} DIRECTORY)
  file(GLOB wheel_licenses ${toolkit}/dist-info/nvidia_cuda_runtime-*/licenses)
  find_file(CUDA_LICENSE NAMES EULA.txt License.txt LICENSE PATHS ${toolkit} ${wheel_licenses} NO_DEFAULT_PATH)
  if(CUDA_LICENSE)
    install(FILES ${CUDA_LICENSE} DESTINATION ${licenses} RENAME cuda-toolkit.txt)
  else()
    install(CODE [[message(WARNING "No licence was found for the CUDA runtime. Set CUDA_LICENSE to its file.")]])
  endif()

  # The toolkit has CUB's licence only as the comment that opens its headers.
  find_file(CUB_HEADER cub/cub.cuh HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl REQUIRED)
  file(READ ${CUB_HEADER} header)
  string(FIND "${header}" "\n\n" end)
  string(SUBSTRING "${header}" 0 ${end} notice)
  file(WRITE ${PROJECT_BINARY_DIR}/cub.txt "${notice}\n")
  install(FILES ${PROJECT_BINARY_DIR}/cub.txt DESTINATION ${licenses})
endif()

# A wheel is installed beside PyTorch's, which bring cuBLAS, cuDNN and CUPTI.
if(SKBUILD)
  foreach(minor RANGE 10 15)
    set(nvidia python3.${minor}/site-packages/nvidia)
    if(CULPRIT_HAS_CUPTI)
      set_property(TARGET culprit APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib/${nvidia}/cu13/lib)
    endif()
    if(CULPRIT_HAS_CUDA)
      set_property(TARGET culprit_cuda APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${nvidia}/cu13/lib $ORIGIN/../${nvidia}/cudnn/lib)
    endif()
  endforeach()
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME culprit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
