find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)
add_subdirectory(core)
add_subdirectory(checkpoint)
add_subdirectory(data)
add_subdirectory(compute)
add_subdirectory(training)
