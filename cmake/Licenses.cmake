# Runs at install time, after BundleLibraries.cmake. Gives each library whose code is installed the copyright file of
# its Debian package, and a line in index.tsv.
#   libraries     the shared libraries that were bundled
#   compiled_in   a file of each library that is header-only, inlined in part or linked statically
#   staging       a folder in the build tree
cmake_policy(VERSION 3.22)

function(query_dpkg result)
  execute_process(COMMAND dpkg-query ${ARGN} OUTPUT_VARIABLE output ERROR_QUIET)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

function(stage_license library)
  get_filename_component(name ${library} NAME)
  get_filename_component(content ${library} REALPATH)
  # dpkg may know /usr/lib/x as /lib/x.
  string(REGEX REPLACE "^/usr/lib/" "*/lib/" pattern ${content})
  query_dpkg(owner --search ${pattern})
  string(REGEX MATCH "^[^: ]+" package "${owner}")
  set(copyright /usr/share/doc/${package}/copyright)
  if(NOT package OR NOT EXISTS ${copyright})
    message(WARNING "No licence was found for ${library}. Add it before you pass this install on.")
    return()
  endif()
  file(COPY_FILE ${copyright} ${staging}/${package}.txt)
  string(REGEX MATCH "^[^: ]+(:[a-z0-9]+)?" instance "${owner}")
  query_dpkg(source --show [[--showformat=${source:Package} ${source:Version}]] ${instance})
  file(APPEND ${staging}/index.tsv "${name}\t${package}.txt\t${source}\n")
endfunction()

file(REMOVE_RECURSE ${staging})
file(MAKE_DIRECTORY ${staging}/common-licenses)
file(WRITE ${staging}/index.tsv "library\tlicence\tsource package\n")
foreach(library IN LISTS libraries compiled_in)
  stage_license(${library})
endforeach()

# A copyright file only names the well-known licences, whose texts the system keeps once.
file(GLOB texts /usr/share/common-licenses/*)
foreach(text IN LISTS texts)
  get_filename_component(name ${text} NAME)
  file(COPY_FILE ${text} ${staging}/common-licenses/${name})
endforeach()
file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/share/doc/culprit/licenses TYPE DIRECTORY FILES ${staging}/)
