#include "probes/hosts/cuda/binding/driver_call.h"

namespace culprit::probes::cupti {
namespace {

using Kind = DriverCall::Kind;

Stream stream_of(const CUpti_CallbackData& data, CUstream given, CUstream by_default) {
  CUstream handle = given != nullptr ? given : by_default;
  return {data.context, handle,
          handle == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id()};
}

template <class Parameters>
DriverCall on_stream(Kind kind, const CUpti_CallbackData& data, CUstream by_default) {
  const auto& parameters = *static_cast<const Parameters*>(data.functionParams);
  CUstream stream = nullptr;
  if constexpr (requires { parameters.config; }) {
    if (parameters.config == nullptr) return {};
    stream = parameters.config->hStream;
  } else if constexpr (requires { parameters.hStream; }) {
    stream = parameters.hStream;
  }
  DriverCall call{kind, stream_of(data, stream, by_default)};
  if constexpr (requires { parameters.f; }) call.function = parameters.f;
  return call;
}

}  // namespace

// Each of these calls has a twin, for programs compiled to give every thread its own default stream.
#define CULPRIT_STREAM_CALL(name, kind)                                                                     \
  case CUPTI_DRIVER_TRACE_CBID_##name: return on_stream<name##_params>(Kind::kind, data, CU_STREAM_LEGACY); \
  case CUPTI_DRIVER_TRACE_CBID_##name##_ptsz:                                                               \
    return on_stream<name##_ptsz_params>(Kind::kind, data, CU_STREAM_PER_THREAD)

DriverCall decode(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  switch (id) {
    CULPRIT_STREAM_CALL(cuLaunchKernel, Kernel);
    CULPRIT_STREAM_CALL(cuLaunchKernelEx, Kernel);
    CULPRIT_STREAM_CALL(cuLaunchCooperativeKernel, Kernel);
    CULPRIT_STREAM_CALL(cuGraphLaunch, Graph);
    CULPRIT_STREAM_CALL(cuStreamBeginCapture, BeginCapture);
    CULPRIT_STREAM_CALL(cuStreamBeginCapture_v2, BeginCapture);
    CULPRIT_STREAM_CALL(cuStreamBeginCaptureToGraph, BeginCapture);
    CULPRIT_STREAM_CALL(cuStreamEndCapture, EndCapture);
    CULPRIT_STREAM_CALL(cuStreamSynchronize, Wait);
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchGridAsync:
      return on_stream<cuLaunchGridAsync_params>(Kind::Kernel, data, CU_STREAM_LEGACY);
    case CUPTI_DRIVER_TRACE_CBID_cuLaunch:
      return on_stream<cuLaunch_params>(Kind::Kernel, data, CU_STREAM_LEGACY);
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchGrid:
      return on_stream<cuLaunchGrid_params>(Kind::Kernel, data, CU_STREAM_LEGACY);
    case CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize: return {Kind::Wait, {data.context}};
    case CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2: {
      CUcontext given = static_cast<const cuCtxSynchronize_v2_params*>(data.functionParams)->ctx;
      return {Kind::Wait, {given != nullptr ? given : data.context}};
    }
    default: return {};
  }
}

std::span<const CUpti_CallbackId> host_only_calls() {
  static constexpr CUpti_CallbackId kCalls[] = {CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent,
                                                CUPTI_DRIVER_TRACE_CBID_cuCtxSetCurrent,
                                                CUPTI_DRIVER_TRACE_CBID_cuCtxPushCurrent_v2,
                                                CUPTI_DRIVER_TRACE_CBID_cuCtxPopCurrent_v2,
                                                CUPTI_DRIVER_TRACE_CBID_cuCtxGetDevice,
                                                CUPTI_DRIVER_TRACE_CBID_cuCtxGetDevice_v2,
                                                CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState,
                                                CUPTI_DRIVER_TRACE_CBID_cuDeviceGetAttribute,
                                                CUPTI_DRIVER_TRACE_CBID_cuFuncGetAttribute,
                                                CUPTI_DRIVER_TRACE_CBID_cuKernelGetAttribute,
                                                CUPTI_DRIVER_TRACE_CBID_cuKernelGetFunction,
                                                CUPTI_DRIVER_TRACE_CBID_cuKernelGetName,
                                                CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttribute,
                                                CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttributes,
                                                CUPTI_DRIVER_TRACE_CBID_cuStreamIsCapturing,
                                                CUPTI_DRIVER_TRACE_CBID_cuStreamGetCaptureInfo_v2,
                                                CUPTI_DRIVER_TRACE_CBID_cuStreamGetCaptureInfo_v3};
  return kCalls;
}

}  // namespace culprit::probes::cupti
