# troupe_shell_tests(SUITE SCRIPT CASE...) runs the function test_CASE of the script for each CASE.
function(troupe_shell_tests suite script)
  foreach(case IN LISTS ARGN)
    add_test(NAME ${suite}.${case}
             COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${PROJECT_BINARY_DIR} ${case})
    set_tests_properties(${suite}.${case} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  endforeach()
endfunction()

troupe_shell_tests(Typing typing_test.sh help candidates bash fish zsh)
troupe_shell_tests(Installing installing_test.sh tree deb tarball)
# Each writes a list of what it installed into the build folder.
set_tests_properties(Installing.tree Installing.deb Installing.tarball PROPERTIES
  RESOURCE_LOCK install_manifest)
