# Runs at install time. The C and C++ runtimes stay the system's, which its GPU driver needs too.
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${executable}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|util|pthread|gcc_s|stdc\\+\\+)\\.so")

# One real file under the name that the loader asks for, since a wheel cannot hold links.
foreach(library IN LISTS libraries)
  get_filename_component(name ${library} NAME)
  get_filename_component(content ${library} REALPATH)
  file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/culprit TYPE FILE RENAME ${name} FILES ${content})
endforeach()
