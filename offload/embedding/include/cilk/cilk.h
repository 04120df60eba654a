/* Cilk Plus on one worker, which is a valid schedule of any Cilk program. */
#define cilk_for _Cilk_for
#define cilk_spawn _Cilk_spawn
#define cilk_sync _Cilk_sync
