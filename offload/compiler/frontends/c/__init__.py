"""The one front end for C. It serves C bodies, and the porter reads old code with it too.

    reading/    text -> a syntax tree, with C's types and OpenMP's directives
    analysis/   names, data flow, and everything that a C body cannot hold
    planning/   which statements may become kernels, and on which conditions
    emit/       C++ for the host, and a driver and kernels for a GPU
    running/    the builds, and the requests that they make of Python

`review` stops after planning, and `translation` goes on to a call.
"""
