/* A polynomial, applied again and again. Every clause comes from a macro in include/card.h. */
#include <stdio.h>
#include <stdlib.h>

#include "card.h"

int main(void)
{
    int n = 5000, card = 0;
    real weights[DEGREE + 1] = {0.1, -0.3, 0.2, 0.5, 0.9, 0.05};
    real *x = malloc(n * sizeof(real));

    for (int i = 0; i < n; i++)
        x[i] = 2.0 * i / n - 1;

    #pragma offload_transfer CARD SEND(x, n)

    for (int pass = 0; pass < 3; pass++) {
        #pragma offload CARD HERE(x) in(weights)
        #pragma omp parallel for
        for (int i = 0; i < n; i++) {
            real y = 0;
            for (int k = 0; k <= DEGREE; k++)
                y = y * x[i] + weights[k];
            x[i] = CLAMP(y, -0.5, 0.75);
        }
    }

    #pragma offload_transfer CARD COLLECT(x, n)

    for (int i = 0; i < n; i += 250)
        printf("%.12g\n", x[i]);
    return 0;
}
