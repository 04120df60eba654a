// Which Python a program uses: the one that built it, unless OFFLOAD_PYTHON names another.
#pragma once
#include <stdlib.h>

#include "interface.h"

static const char *chosen_python(void) {
    const char *named = getenv("OFFLOAD_PYTHON");
    return named && *named ? named : __offload_python;
}

// The folder that held the package at the time of the build. It matters only for a package that
// was not installed, and only to the Python that did the build.
static const char *package_parent(void) {
    return chosen_python() == __offload_python ? __offload_package_parent : "";
}

// These keep the current folder off Python's path, and tell the package whose process this is.
#define PYTHON_OPTIONS "-P", "-Xoffload_program"

// Python statements that take `package_parent` from the first argument.
#define FIND_PACKAGE                                \
    "import sys\n"                                  \
    "if sys.argv[1] not in ('', *sys.path):\n"      \
    "    sys.path.insert(0, sys.argv[1])\n"

#define NO_PYTHON \
    "cannot run %s: %s. Set OFFLOAD_PYTHON to a Python that has the offload package."
