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
