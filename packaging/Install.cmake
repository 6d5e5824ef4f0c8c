# What `cmake --install` puts where, in three components: program, cuda and development.
# Include it once the product's targets exist, and before those of tests and benchmarks.
include(CMakePackageConfigHelpers)

set(staging ${PROJECT_BINARY_DIR}/packaging)
file(MAKE_DIRECTORY ${staging})

# ---- program

# It looks for the CUDA module beside itself, so bin/ holds only a link.
install(TARGETS troupe DESTINATION lib/troupe COMPONENT program)
file(CREATE_LINK ../lib/troupe/troupe ${staging}/troupe SYMBOLIC)
install(FILES ${staging}/troupe DESTINATION bin COMPONENT program)
# An MPI from a cluster's module stays in use when the module is not loaded.
set_target_properties(troupe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# Laid out as in the checkout, so that the manual's links and commands hold.
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/troupe COMPONENT program)
install(DIRECTORY cluster-configs docs examples DESTINATION share/troupe COMPONENT program
        PATTERN build EXCLUDE)

install(FILES packaging/completion/troupe.bash DESTINATION share/bash-completion/completions
        RENAME troupe COMPONENT program)
install(FILES packaging/completion/troupe.fish DESTINATION share/fish/vendor_completions.d
        COMPONENT program)
# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
foreach(folder site-functions vendor-completions)
  install(FILES packaging/completion/troupe.zsh DESTINATION share/zsh/${folder} RENAME _troupe
          COMPONENT program)
endforeach()

install(FILES LICENSE DESTINATION share/doc/troupe RENAME copyright COMPONENT program)
# Code from these libraries' headers is in the program.
foreach(package libcaf-dev libcereal-dev libcli11-dev libfmt-dev libhwy-dev libprotobuf-dev
                libtomlplusplus-dev nlohmann-json3-dev)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION share/doc/troupe/notices RENAME ${package}
            COMPONENT program)
  endif()
endforeach()

# ---- cuda

if(TARGET troupe_cuda)
  install(TARGETS troupe_cuda DESTINATION lib/troupe COMPONENT cuda)
  set_target_properties(troupe_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(TROUPE_HAS_CUDNN)
    # The header begins with its licence.
    file(READ ${cudnn_frontend_h_DIR}/cudnn_frontend.h header)
    string(FIND "${header}" "#pragma once" length)
    string(SUBSTRING "${header}" 0 ${length} notice)
    file(WRITE ${staging}/cudnn-frontend "${notice}")
    install(FILES ${staging}/cudnn-frontend DESTINATION share/doc/troupe/notices COMPONENT cuda)
  endif()
endif()

# ---- development

troupe_targets_in(${PROJECT_SOURCE_DIR} targets)
list(FILTER targets INCLUDE REGEX "^troupe_")
list(FILTER targets EXCLUDE REGEX "^troupe_cuda")
target_compile_features(troupe_launcher INTERFACE cxx_std_20)
install(TARGETS ${targets} EXPORT troupe
        ARCHIVE DESTINATION lib/troupe COMPONENT development
        INCLUDES DESTINATION include/troupe)
install(DIRECTORY actors checkpoint compute core data diagnostics launcher messages training
        DESTINATION include/troupe COMPONENT development
        FILES_MATCHING PATTERN *.h PATTERN proto EXCLUDE)

install(EXPORT troupe NAMESPACE troupe:: FILE troupe-targets.cmake DESTINATION lib/cmake/troupe
        COMPONENT development)
write_basic_package_version_file(${staging}/troupe-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES packaging/troupe-config.cmake ${staging}/troupe-config-version.cmake
        DESTINATION lib/cmake/troupe COMPONENT development)
