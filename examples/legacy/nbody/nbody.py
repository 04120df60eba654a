# Written by `offload port` (checksum 083000fa65c6). Once edited, only --force replaces it.
"""The offload directives of nbody.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    main_22(bodies, n, dt)
"""

from offload import c_function, offload

_main_22_kernel = c_function("""
#include <math.h>

typedef struct {
    double x, y, z;
    double vx, vy, vz;
    double mass;
} Body;

static const double softening = 0.01;

static double pull(double mass, double dx, double dy, double dz)
{
    double r2 = dx * dx + dy * dy + dz * dz + softening;
    return mass / (r2 * sqrt(r2));
}

void advance(Body *bodies, int n, double dt)
{
    #pragma omp parallel for
    for (int i = 0; i < n; i++) {
        double ax = 0, ay = 0, az = 0;
        for (int j = 0; j < n; j++) {
            double dx = bodies[j].x - bodies[i].x;
            double dy = bodies[j].y - bodies[i].y;
            double dz = bodies[j].z - bodies[i].z;
            double f = pull(bodies[j].mass, dx, dy, dz);
            ax += f * dx;
            ay += f * dy;
            az += f * dz;
        }
        bodies[i].vx += dt * ax;
        bodies[i].vy += dt * ay;
        bodies[i].vz += dt * az;
    }
    #pragma omp parallel for
    for (int i = 0; i < n; i++) {
        bodies[i].x += dt * bodies[i].vx;
        bodies[i].y += dt * bodies[i].vy;
        bodies[i].z += dt * bodies[i].vz;
    }
}

void region(Body *bodies, int n, double dt)
{
    advance(bodies, n, dt);
}
""")


@offload(inout="bodies : length(n)", target=0)
def main_22(bodies, n, dt):
    """nbody.c:22: offload target(mic:0) inout(bodies : length(n))

    Takes Body *bodies; int n; double dt.
    """
    _main_22_kernel(bodies, n, dt)
