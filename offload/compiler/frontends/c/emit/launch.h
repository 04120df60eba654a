// Launches kernels from the driver, and tells Python which instances of them it needs.
namespace ofl {

struct Instance {
    const char *signature;  // The signature of `ofl_number_of`, which spells out the kernel's type.
    Instance *earlier;
    int number;
};
static Instance *instances;

}  // namespace ofl

// This function is outside any namespace, so that the compiler spells the kernel's type with all of
// its namespaces.
template <class Kernel> int ofl_number_of() {
    using ofl::instances;
    static ofl::Instance instance;
    instance = {__PRETTY_FUNCTION__, instances, instances ? instances->number + 1 : 0};
    return (instances = &instance)->number;
}

namespace ofl {

// Each kernel's number is set when the library loads.
template <class Kernel> const int number = ofl_number_of<Kernel>();

extern "C" __attribute__((visibility("default"))) const char *ofl_instance(int number) {
    for (Instance *each = instances; each; each = each->earlier)
        if (each->number == number) return each->signature;
    return nullptr;
}

// Chooses the blocks and the grid. Axis 2 is CUDA's x.
OFL_ONCE void shape(const Proof &proof, bool reduces, long long *grid, long long *block) {
    long long wanted[3];
    for (int axis = 0; axis < 3; axis++)
        wanted[axis] = proof.parallel[axis] ? proof.nest.count[axis] : 1;
    // Small blocks spread a short loop over more of the GPU. In a long loop, each thread takes four
    // iterations, and so spends less of its time starting up.
    double total = (double)wanted[0] * wanted[1] * wanted[2];
    long long room = total < 1 << 15 ? 64 : 256;
    // Each block of a reduction ends with an atomic update, so threads take several iterations.
    long long blocks = reduces ? 2048 : 1ll << 31;
    for (int axis = 2; axis >= 0; axis--) {
        // Rows in the same block find their neighbours in that block's cache.
        long long most = axis == 0 || (axis == 2 && wanted[1] >= 4) ? 64 : 256;
        for (block[axis] = 1; block[axis] < wanted[axis] && block[axis] < most && room > 1; room /= 2)
            block[axis] *= 2;
        long long span = block[axis] * (axis == 2 && total >= 1 << 22 ? 4 : 1);
        long long needed = (wanted[axis] + span - 1) / span;
        long long limit = axis == 2 ? blocks - 1 : blocks < 65535 ? blocks : 65535;
        grid[axis] = needed < limit ? needed : limit;
        blocks /= grid[axis];
    }
}

OFL_ONCE void launch(int number, const void *kernel, Size size, const Proof &proof,
                     bool reaches_all, bool reduces) {
    long long grid[3], block[3];
    shape(proof, reduces, grid, block);
    if (proof.is_declared() || grid[0] * grid[1] * grid[2] >= 256) memory.small_launches = 0;
    hand_over(kernel, size, reaches_all);
    tell(Launch, number, kernel, size, grid[2], grid[1], grid[0], block[2], block[1], block[0]);
}

template <class Kernel>
void launch(const Kernel &kernel, const Proof &proof, bool reaches_all, bool reduces) {
    launch(number<Kernel>, &kernel, sizeof kernel, proof, reaches_all, reduces);
}

}  // namespace ofl
