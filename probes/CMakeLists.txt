# cupti/ and torch/ hold code that is loaded into other programs, and have targets of their own.
add_subdirectory(cupti)
add_subdirectory(torch)

file(GLOB sources CONFIGURE_DEPENDS *.cpp core/*.cpp device/*.cpp rules/*.cpp run/*.cpp fixes/*.cpp watch/*.cpp)
list(FILTER sources EXCLUDE REGEX "/probes/incident.cpp$") # In culprit_cupti.
add_library(culprit_probes STATIC ${sources})
target_link_libraries(culprit_probes PUBLIC culprit_engine culprit_cupti PRIVATE culprit_torch_sources util)
target_compile_definitions(culprit_probes PRIVATE CULPRIT_VERSION="${PROJECT_VERSION}")
culprit_compile_by_folder(culprit_probes)
