// The only file that knows CPython's internals. Their headers are not valid C++.
#define Py_BUILD_CORE_MODULE
#include "frames.h"

#include <stddef.h>

#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

const void* culprit_innermost_frame(void) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == NULL) return NULL;
#if PY_VERSION_HEX >= 0x030d0000
  return thread->current_frame;
#elif PY_VERSION_HEX >= 0x030b0000
  return thread->cframe->current_frame;
#else
  return thread->frame;
#endif
}

#if PY_VERSION_HEX >= 0x030b0000

struct CulpritFrame culprit_read_frame(const void* address) {
  _PyInterpreterFrame* frame = (_PyInterpreterFrame*)address;
  struct CulpritFrame read = {.caller = frame->previous};
  if (_PyFrame_IsIncomplete(frame)) return read;
#if PY_VERSION_HEX >= 0x030d0000
  read.code = _PyFrame_GetCode(frame);
#else
  read.code = frame->f_code;
#endif
  read.offset = _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
#if PY_VERSION_HEX >= 0x030e0000
  read.self = (const void*)(frame->localsplus[0].bits & ~(uintptr_t)Py_TAG_BITS);
#else
  read.self = frame->localsplus[0];
#endif
  return read;
}

#else

struct CulpritFrame culprit_read_frame(const void* address) {
  const PyFrameObject* frame = address;
  const int unit = PY_VERSION_HEX >= 0x030a0000 ? 2 : 1;
  return (struct CulpritFrame){frame->f_back, frame->f_code, frame->f_lasti * unit, frame->f_localsplus[0]};
}

#endif

struct CulpritPythonLayout culprit_python_layout(void) {
  return (struct CulpritPythonLayout) {
    .thread = (uintptr_t)PyGILState_GetThisThreadState(), .code_type = (uintptr_t)&PyCode_Type,
    .minor = PY_MINOR_VERSION,
#if PY_VERSION_HEX >= 0x030d0000
    .thread_cframe = -1, .innermost_frame = offsetof(PyThreadState, current_frame),
    .frame_code = offsetof(_PyInterpreterFrame, f_executable),
    .frame_instruction = offsetof(_PyInterpreterFrame, instr_ptr),
#elif PY_VERSION_HEX >= 0x030b0000
    .thread_cframe = offsetof(PyThreadState, cframe), .innermost_frame = offsetof(_PyCFrame, current_frame),
    .frame_code = offsetof(_PyInterpreterFrame, f_code),
    .frame_instruction = offsetof(_PyInterpreterFrame, prev_instr),
#else
    .thread_cframe = -1, .innermost_frame = offsetof(PyThreadState, frame),
    .frame_code = offsetof(PyFrameObject, f_code), .frame_instruction = offsetof(PyFrameObject, f_lasti),
#endif
#if PY_VERSION_HEX >= 0x030b0000
    .frame_caller = offsetof(_PyInterpreterFrame, previous),
    .code_instructions = offsetof(PyCodeObject, co_code_adaptive),
#else
    .frame_caller = offsetof(PyFrameObject, f_back),
#endif
#if PY_VERSION_HEX >= 0x030a0000
    .code_lines = offsetof(PyCodeObject, co_linetable),
#else
    .code_lines = offsetof(PyCodeObject, co_lnotab),
#endif
    .code_file = offsetof(PyCodeObject, co_filename), .code_name = offsetof(PyCodeObject, co_name),
    .code_first_line = offsetof(PyCodeObject, co_firstlineno), .object_type = offsetof(PyObject, ob_type),
    .object_size = offsetof(PyVarObject, ob_size), .bytes_data = offsetof(PyBytesObject, ob_sval),
    .text_length = offsetof(PyASCIIObject, length), .text_state = offsetof(PyASCIIObject, state),
    .ascii_data = sizeof(PyASCIIObject), .unicode_data = sizeof(PyCompactUnicodeObject),
  };
}
