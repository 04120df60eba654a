"""Reads Xeon Phi code in C, C++ and Fortran, checks its directives and writes ports.

C and C++ are read by the compiler's C front end. A project then passes through these stages, and
none of them touches a device:

    reading/             all files -> their directives, each parsed and with its region
    checking/            directives -> numbered diagnostics
    regions/             a region -> one self-contained C body, or every reason why not
    to_python/           a directive -> a Python function, and functions -> modules on disk
    summary, commands    ports and diagnostics -> what is printed
"""
