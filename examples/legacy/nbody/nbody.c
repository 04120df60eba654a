/* Gravity between all pairs. The region only calls a function, which is in forces.c. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bodies.h"

int main(void)
{
    int n = 300, steps = 5;
    double dt = 0.001;
    Body *bodies = calloc(n, sizeof(Body));

    for (int i = 0; i < n; i++) {
        bodies[i].x = cos(i);
        bodies[i].y = sin(2 * i);
        bodies[i].z = i / (double)n;
        bodies[i].mass = 1 + i % 3;
    }

    for (int step = 0; step < steps; step++) {
        #pragma offload target(mic:0) inout(bodies : length(n))
        advance(bodies, n, dt);
    }

    for (int i = 0; i < n; i += 37)
        printf("%.12g %.12g\n", bodies[i].x, bodies[i].vz);
    free(bodies);
    return 0;
}
