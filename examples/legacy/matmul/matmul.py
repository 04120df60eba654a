# Written by `offload port` (checksum f809adec2ec3). Once edited, only --force replaces it.
"""The offload directives of matmul.cpp, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    multiply_10(a, b, c, rows, inner, columns, instance)
"""

from offload import c_function, offload

_multiply_10_kernel = {
    "float": c_function("""
typedef float T;

void region(const T *a, const T *b, T *c, int rows, int inner, int columns)
{
    int j;
    int k;
    T sum;
    int i;
    #pragma omp parallel for private(j, k, sum)
    for (i = 0; i < rows; i++)
        for (j = 0; j < columns; j++) {
            sum = 0;
            for (k = 0; k < inner; k++)
                sum += a[i * inner + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}
"""),
    "double": c_function("""
typedef double T;

void region(const T *a, const T *b, T *c, int rows, int inner, int columns)
{
    int j;
    int k;
    T sum;
    int i;
    #pragma omp parallel for private(j, k, sum)
    for (i = 0; i < rows; i++)
        for (j = 0; j < columns; j++) {
            sum = 0;
            for (k = 0; k < inner; k++)
                sum += a[i * inner + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}
"""),
}


@offload(
    in_=["a : length(rows * inner)", "b : length(inner * columns)"],
    out="c : length(rows * columns)",
    target=0,
)
def multiply_10(a, b, c, rows, inner, columns, instance):
    """matmul.cpp:10: offload target(mic:0) in(a : length(rows * inner)) in(b : length(inner *
        columns)) out(c : length(rows * columns))

    Takes const T *a; const T *b; T *c; int rows; int inner; int columns; instance, the
        template's arguments: "float" or "double".
    """
    _multiply_10_kernel[instance](a, b, c, rows, inner, columns)
