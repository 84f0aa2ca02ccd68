// An encoder's attention: each row sees all the rows of its text.
#ifndef TD_CPU_STEP_TEXT_ATTENTION_H
#define TD_CPU_STEP_TEXT_ATTENTION_H

#include "kernels/cpu/step/state.h"

void td_cpu_text_attention(const td_cpu_call *call);

#endif
