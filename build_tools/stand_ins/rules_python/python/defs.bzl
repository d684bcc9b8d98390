"""Forwards to the native rules."""

def py_binary(**attributes):
    native.py_binary(**attributes)

def py_library(**attributes):
    native.py_library(**attributes)

def py_runtime(**attributes):
    native.py_runtime(**attributes)

def py_test(**attributes):
    native.py_test(**attributes)
