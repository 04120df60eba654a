"""Stands in for Intel's compilers, so that a Xeon Phi program builds unchanged.

As with `icc`, a source that has device code is compiled twice: for the host, and with `__MIC__`
defined. GCC does both, on text that has been through these stages:

    flags, libraries     Intel's command line -> GCC's
    preprocessed         a source -> its preprocessed text, less the system's headers
    shared_calls         a `_Cilk_offload` -> a directive
    card_code            a file with the card's intrinsics -> the arms that stand in for them
    unit, marks          that text -> its directives and its device globals
    host_calls           a directive -> a call of the C interface
    outlining            a region -> a function of the device code
    shared_data          a `_Cilk_shared` variable -> the host's definition, and a declaration
    rewriting            those three -> the text for the host, and the text for the device
    initialisers         initialisers that only Intel took -> those that GCC takes
    dialect              Intel's extensions -> GCC's
    compiling, objects   a source -> a host object that carries its device object
    system_library       the C library's clocks and assertions -> the forms that C bodies can have
    kernels              all the regions of a program -> C bodies, where they can have kernels
    shared_functions     a program's functions -> an error, if one side could call the other's
    linking              objects -> a program that carries its device code
    commands, tools      `offload cc` and `offload build`, and the compilers that they run

`offload.embedding` is the other half, which runs inside the program.
"""
