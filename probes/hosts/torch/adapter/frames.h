// Reads the calling thread's own Python stack without the GIL. PyTorch releases the GIL around every op, and
// taking it back would stall behind the program's other threads. A thread's frames cannot change while it is
// inside a call, so reading them is safe.
#pragma once

#include <Python.h>

#include "probes/core/python_layout.h"

#ifdef __cplusplus
extern "C" {
#endif

struct CulpritFrame {
  const void* caller;  ///< For the next call; null at the bottom of the stack.
  PyCodeObject* code;  ///< Null for a frame of the interpreter's own.
  int offset;          ///< Of the running instruction, in bytes.
  const void* self;    ///< The first local variable, as an identity. Meaningless if the code has none.
};

/// Null if the thread runs no Python.
const void* culprit_innermost_frame(void);

struct CulpritFrame culprit_read_frame(const void* frame);

/// For the supervisor, with the calling thread as the main one.
struct CulpritPythonLayout culprit_python_layout(void);

#ifdef __cplusplus
}
#endif
