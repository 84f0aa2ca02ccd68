// Chooses the vector kernels that suit this processor.
#include "kernels/cpu/vector.h"

extern const td_vector_kernels td_portable_kernels;

#ifdef __x86_64__
extern const td_vector_kernels td_avx512_kernels;
extern const td_vector_kernels td_avx2_kernels;

const td_vector_kernels *const td_vector_sets[] = {&td_avx512_kernels, &td_avx2_kernels,
                                                   &td_portable_kernels, NULL};
#else
const td_vector_kernels *const td_vector_sets[] = {&td_portable_kernels, NULL};
#endif

const td_vector_kernels *td_best_vector_kernels(void)
{
    for (size_t i = 0; td_vector_sets[i]; i++) {
        if (td_vector_sets[i]->is_supported()) {
            return td_vector_sets[i];
        }
    }
    return &td_portable_kernels;
}
