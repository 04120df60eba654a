// OpenMP's teams on the host. planning/teams.py says which regions have threads that really run.
//
// Those threads take turns on the calling thread. If they may wait for each other, each is a fiber
// with a stack of its own, which runs until it has to wait. So nothing here needs a lock.
namespace ofl {

struct Fibers;

struct Team {
    int size = 1;    // This is what `omp_get_num_threads` says.
    int width = 1;   // This many threads really run.
    int thread = 0;
    bool is_active = false;  // This team or one around it has several threads.
    bool promises = false;   // The region may have several threads, so its loops are independent.
    Fibers *fibers = nullptr;
};
static thread_local Team team;
static thread_local int wanted_threads;
static thread_local bool may_nest;

inline void start_teams() {
    const char *given = getenv("OMP_NUM_THREADS");
    int count = given ? atoi(given) : 0;
    // A team of one would make every loop serial, and that setting is usually meant for a BLAS.
    may_nest = false;
    team = {}, wanted_threads = count > 1 && count < default_threads ? count : default_threads;
}
inline int thread() { return team.thread; }
inline int width() { return team.width; }

// While this lives, the code is in a parallel region. A nested region has one thread.
struct Parallel {
    Team outer = team;
    Parallel(bool condition, long long threads) {
        if (threads < 1 || threads > 1 << 20) stop("a team cannot have %d threads", threads);
        bool is_wanted = condition && threads > 1;
        int size = is_wanted && !outer.is_active ? threads : 1;
        team = {size, 1, 0, outer.is_active || is_wanted, size > 1 || (is_wanted && may_nest)};
    }
    ~Parallel() { team = outer; }
};

// While this lives, the calling thread does the work of its whole team.
struct Alone {
    Team outer = team;
    Alone() { team.width = 1, team.fibers = nullptr; }
    ~Alone() { team = outer; }
};

template <class Body> void run_in_turn(Body body) {
    team.width = team.size;
    for (int thread = 0; thread < team.size; thread++) team.thread = thread, body();
}

#ifdef OFL_FIBERS
struct Fibers {
    static constexpr Size stack_size = 1 << 22;
    struct Fiber {
        jmp_buf place;
        bool has_begun, has_ended;
    };

    void (*body)(void *);
    void *argument;
    int count = team.size, arrived = 0, ended = 0;
    long long round = 0;
    bool has_stopped = false, differ = false;
    char compared[256];
    Fiber *fibers = (Fiber *)__builtin_calloc(count, sizeof(Fiber)), *running;
    jmp_buf scheduler;
    // Python has to be called on its own stack, so a fiber leaves its request here.
    void (*errand)(void *) = nullptr;
    void *errand_argument;

    ~Fibers() { __builtin_free(fibers); }

    OFL_ONCE void pause() {
        if (!_setjmp(running->place)) _longjmp(scheduler, 1);
    }

    static void begin();

    OFL_ONCE void resume(char *stack) {
        if (_setjmp(scheduler)) return;
        if (running->has_begun) _longjmp(running->place, 1);
        ucontext_t context;
        running->has_begun = true;
        getcontext(&context);
        context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = stack_size;
        makecontext(&context, begin, 0);
        setcontext(&context);
    }

    OFL_ONCE void run();
};
static thread_local Fibers *innermost_fibers;

inline void Fibers::begin() {
    Fibers &all = *innermost_fibers;
    try {
        all.body(all.argument);
    } catch (Stopped) {
        all.has_stopped = true;
    }
    all.running->has_ended = true, all.ended++;
    _longjmp(all.scheduler, 1);
}

inline void Fibers::run() {
    int access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *stacks = (char *)mmap(nullptr, count * stack_size, access, kind, -1, 0);
    if (!fibers || stacks == MAP_FAILED) stop("the host has no room for %d threads", count);
    team.width = count, team.fibers = innermost_fibers = this;
    const Team whole = team;
    for (int thread = 0; ended < count && !has_stopped; thread = (thread + 1) % count) {
        if ((running = fibers + thread)->has_ended) continue;
        if (arrived && arrived + ended == count) break;
        team = whole, team.thread = thread;
        for (resume(stacks + thread * stack_size); errand; resume(nullptr))
            errand(errand_argument), errand = nullptr;
    }
    innermost_fibers = nullptr;
    munmap(stacks, count * stack_size);
    if (has_stopped) throw Stopped{};
    if (ended < count) stop("%d threads wait at a barrier that the others never reach", arrived);
}

template <class Body> void run_as_fibers(Body body) {
    if (team.size == 1) return body();
    Fibers{[](void *body) { (*(Body *)body)(); }, &body}.run();
}

inline int serve(Request request, long long *words, double *reals) {
    int status;
    auto call = [&] { status = service(request, words, reals); };
    if (!innermost_fibers) return call(), status;
    innermost_fibers->errand = [](void *errand) { (*(decltype(call) *)errand)(); };
    innermost_fibers->errand_argument = &call;
    return innermost_fibers->pause(), status;
}

inline void yield() {
    if (team.fibers) team.fibers->pause();
}

OFL_ONCE void barrier() {
    Fibers *all = team.fibers;
    if (!all) return;
    long long round = all->round;
    if (++all->arrived == all->count) all->arrived = 0, all->round++;
    do all->pause();
    while (all->round == round);
}

// Whether every thread of the team has the same value. Every thread must call this function.
OFL_ONCE bool all_have(const void *value, Size size) {
    Fibers *all = team.fibers;
    if (!all) return team.width == 1;
    barrier();
    if (team.thread == 0 && !(all->differ = size > sizeof all->compared))
        __builtin_memcpy(all->compared, value, size);
    barrier();
    all->differ = all->differ || __builtin_memcmp(all->compared, value, size);
    barrier();
    return !all->differ;
}
template <class... T> bool all_agree(const T &...values) {
    return barrier(), (all_have(&values, sizeof values) && ...);
}
#else
inline int serve(Request request, long long *words, double *reals) {
    return service(request, words, reals);
}
inline void yield() {}
inline void barrier() {}
template <class... T> bool all_agree(const T &...) { return team.width == 1; }
#endif

#ifndef OFL_DRIVER
OFL_EXPORT void ofl_call(Service python, void **at, void *result) {
    service = python;
    start_teams();
    try {
        lib::user::ofl_body(at, result);
    } catch (Stopped) {
    }
}
#endif

}  // namespace ofl

namespace lib {

inline int omp_get_thread_num() { return ofl::team.thread; }
inline int omp_get_num_threads() { return ofl::team.size; }
inline int omp_in_parallel() { return ofl::team.is_active; }
inline int omp_get_max_threads() { return ofl::wanted_threads; }
inline void omp_set_num_threads(int count) { ofl::wanted_threads = count > 0 ? count : 1; }
// An implementation need not adjust a team's size, nor give a nested region more than one thread.
inline void omp_set_dynamic(int) {}
inline void omp_set_nested(int allowed) { ofl::may_nest = allowed; }

}  // namespace lib
