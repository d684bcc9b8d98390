"""A library of Starlark files, reduced to a group of files."""

def bzl_library(name, srcs = [], deps = [], **attributes):
    native.filegroup(name = name, srcs = srcs + deps, **attributes)
