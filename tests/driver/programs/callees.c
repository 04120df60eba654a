/* Device code in another file, which goes into a static library. */
#pragma offload_attribute(push, target(mic))
int counter = 7;
double factor = 1, *resident;

int on_device(void) {
#ifdef __MIC__
    return 1;
#else
    return 0;
#endif
}

int count(void) { return ++counter; }

void scale(double *p, int n) {
    #pragma omp parallel for
    for (int i = 0; i < n; i++) p[i] *= factor;
}

double first_resident(void) { return resident[0]; }
#pragma offload_attribute(pop)
