#pragma offload_attribute(push, target(mic))

/* Replaces each inner point by the mean of its neighbours, and returns the largest change. */
double relax(int n, const double *from, double *to);

#pragma offload_attribute(pop)
