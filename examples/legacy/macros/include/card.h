/* Here FREE means only free_if(1), and KEEP and AGAIN say the rest. */
#pragma once

#define FRESH alloc_if(1)
#define AGAIN alloc_if(0)
#define KEEP  free_if(0)
#define FREE  free_if(1)

#define CARD            target(mic:card)
#define SEND(p, n)      in(p : length(n) FRESH KEEP)
#define HERE(p)         in(p : length(0) AGAIN KEEP)
#define COLLECT(p, n)   out(p : length(n) AGAIN FREE)

#ifdef SINGLE
typedef float real;
#else
typedef double real;
#endif

#define DEGREE 5
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
