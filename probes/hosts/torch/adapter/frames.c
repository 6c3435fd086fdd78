// The only file that knows CPython's internals. Their headers are not valid C++.
#define Py_BUILD_CORE_MODULE
#include "frames.h"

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
