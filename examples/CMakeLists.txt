# quick.cpp is built by the consumer tests, with the one compiler line that the README gives.
add_subdirectory(demo)
add_subdirectory(engine)
add_subdirectory(ggml)
