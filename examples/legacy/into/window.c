/* A long signal goes through one small buffer on the card, a window at a time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    int n = 4096, width = 512;
    float *samples = malloc(n * sizeof(float)), *result = malloc(n * sizeof(float));
    float *window = malloc(width * sizeof(float));

    for (int i = 0; i < n; i++)
        samples[i] = i % 17 - 8;

    #pragma offload_transfer target(mic:0) nocopy(window : length(width) alloc_if(1) free_if(0))

    for (int start = 0; start < n; start += width) {
#ifdef __INTEL_OFFLOAD
        #pragma offload_transfer target(mic:0) \
            in(samples[start:width] : into(window[0:width]) alloc_if(0) free_if(0))
#else
        memcpy(window, samples + start, width * sizeof(float));
#endif

        #pragma offload target(mic:0) nocopy(window)
        #pragma omp parallel for
        for (int i = 0; i < width; i++)
            window[i] *= i < width / 2 ? i : width - i;

#ifdef __INTEL_OFFLOAD
        #pragma offload_transfer target(mic:0) \
            out(window[0:width] : into(result[start:width]) alloc_if(0) free_if(0))
#else
        memcpy(result + start, window, width * sizeof(float));
#endif
    }

    #pragma offload_transfer target(mic:0) nocopy(window : alloc_if(0) free_if(1))

    for (int i = 0; i < n; i += 131)
        printf("%g\n", result[i]);
    return 0;
}
