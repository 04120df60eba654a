// The executable for a Python that has no shared library, and so cannot be loaded into a program.
//
// The program is loaded into Python instead. It is linked as a shared object, which this launcher
// holds as `__offload_image`.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "python.h"

static const char MAIN[] = FIND_PACKAGE
    "from offload.embedding import run_program\n"
    "run_program(int(sys.argv[2]), sys.argv[3:])";

int main(int count, char **given) {
    char descriptor[16];
    int file = memfd_create("program", 0);
    FILE *stream = file < 0 ? NULL : fdopen(file, "w");
    if (!stream || !fwrite(__offload_image, __offload_image_end - __offload_image, 1, stream) ||
        fflush(stream)) {
        perror("offload error: cannot unpack the program");
        return 1;
    }
    snprintf(descriptor, sizeof descriptor, "%d", file);
    const char *first[] = {chosen_python(), PYTHON_OPTIONS, "-c", MAIN,
                           package_parent(), descriptor};
    size_t start = sizeof first / sizeof *first;
    char *arguments[start + count + 1];
    memcpy(arguments, first, sizeof first);
    memcpy(arguments + start, given, (count + 1) * sizeof *given);
    execvp(arguments[0], arguments);
    fprintf(stderr, "offload error: " NO_PYTHON "\n", arguments[0], strerror(errno));
    return 1;
}
