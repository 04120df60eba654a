#ifndef BODIES_H
#define BODIES_H

#ifdef __INTEL_OFFLOAD
#define ON_CARD __attribute__((target(mic)))
#else
#define ON_CARD
#endif

typedef struct {
    double x, y, z;
    double vx, vy, vz;
    double mass;
} Body;

ON_CARD void advance(Body *bodies, int n, double dt);

#endif
