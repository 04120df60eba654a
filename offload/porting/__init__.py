"""Reads Xeon Phi code in C, C++ and Fortran, checks its directives and writes ports.

A file passes through these stages, and none of them touches a device:

    files, lines, macros, preprocess        text -> one reading for each set of `#if` arms needed
    c_unit, fortran                         a reading -> declarations, and each directive's region
    project, directives                     all files -> their directives, parsed
    diagnose, host_code                     directives -> numbered diagnostics
    c_flow, c_calls, c_kernel               a region -> one self-contained C function
    port_plan, port_operands, expressions   a directive -> what its Python function takes and does
    python_writer, output                   ports -> modules on disk
    summary, commands                       ports and diagnostics -> what is printed
"""
