# Included in the build of llama-cpp-python. The benchmark needs only llama.cpp's main library, and
# the package has no option that leaves out the one for its programs.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
