find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(core)
add_subdirectory(data)
add_subdirectory(compute)
add_subdirectory(training)
