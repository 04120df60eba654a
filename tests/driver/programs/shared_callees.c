/* The other file of shared.c. It has no _Cilk_offload, and a static variable of the same name. */
_Cilk_shared int total;
static _Cilk_shared int hidden = 30;

_Cilk_shared void add_elsewhere(int amount) {
#ifdef __MIC__
    total += amount + hidden;
#endif
}
