# Everything but the device code, so that the tests can link it to a simulated GPU instead.
file(GLOB sources CONFIGURE_DEPENDS *.cpp cudnn/*.cpp)
add_library(culprit_cuda_host OBJECT ${sources})
target_include_directories(culprit_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_link_libraries(culprit_cuda_host PUBLIC culprit_kernels CUDA::cublas CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(culprit_cuda_host INTERFACE LINKER:--as-needed LINKER:--no-undefined)
culprit_compile_by_folder(culprit_cuda_host)

# It links the runtime statically and the driver not at all, so it loads on a machine without a GPU.
add_library(culprit_cuda MODULE launchers.cu)
target_link_libraries(culprit_cuda PRIVATE culprit_cuda_host)
target_compile_options(culprit_cuda PRIVATE --expt-relaxed-constexpr
  # Host code that a body reaches would otherwise be dropped from it with only a warning.
  --Werror=all-warnings)
set_target_properties(culprit_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS culprit_cuda DESTINATION lib/culprit)
