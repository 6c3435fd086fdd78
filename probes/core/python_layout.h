// Where an interpreter keeps its main thread's stack, so that another process can read it without the GIL.
// It is C, since only C can include the headers that tell.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

struct CulpritPythonLayout {
  uint64_t thread, code_type;  ///< Addresses. The rest, but for `minor`, are offsets into structs.
  int32_t minor;               ///< Of the version.
  int32_t thread_cframe;       ///< Negative if the thread itself holds `innermost_frame`.
  int32_t innermost_frame;
  int32_t frame_caller, frame_code, frame_instruction;
  int32_t code_file, code_name, code_first_line, code_lines, code_instructions;
  int32_t object_type, object_size, bytes_data;
  int32_t text_length, text_state, ascii_data, unicode_data;
};
