"""Loads the compiled device, which registers it with PyTorch, and declares the functions of exports.cpp."""

import ctypes

from torch.utils.backend_registration import rename_privateuse1_backend

from . import build

rename_privateuse1_backend("sim")
_library = ctypes.CDLL(str(build.library()))

counters = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int64))(("sim_counters", _library))()
philox = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_uint64 * 2))(("sim_philox", _library))().contents
is_initialized = ctypes.CFUNCTYPE(ctypes.c_bool)(("sim_is_initialized", _library))
is_bad_fork = ctypes.CFUNCTYPE(ctypes.c_bool)(("sim_is_bad_fork", _library))
set_latency = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_double)(("sim_set_latency", _library))
open_pool = ctypes.CFUNCTYPE(None, ctypes.c_bool)(("sim_open_pool", _library))
close_pool = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_size_t)(("sim_close_pool", _library))
