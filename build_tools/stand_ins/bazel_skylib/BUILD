exports_files(["bzl_library.bzl"])
