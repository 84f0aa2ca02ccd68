// A step's attention on the CPU.
#ifndef TD_CPU_STEP_ATTENTION_H
#define TD_CPU_STEP_ATTENTION_H

#include "kernels/cpu/step/state.h"

// Stores some of a row's queries, keys and values, which begin at feature `first` of `raw`'s order.
void td_cpu_store_heads(const td_cpu_call *call, int row, int first, const float *values,
                        int count);

void td_cpu_attention(const td_cpu_call *call);

#endif
