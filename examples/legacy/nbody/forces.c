#include <math.h>

#include "bodies.h"

ON_CARD static const double softening = 0.01;

ON_CARD static double pull(double mass, double dx, double dy, double dz)
{
    double r2 = dx * dx + dy * dy + dz * dz + softening;
    return mass / (r2 * sqrt(r2));
}

ON_CARD void advance(Body *bodies, int n, double dt)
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
