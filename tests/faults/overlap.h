// Makes the CPU keep two steps in flight, as a GPU does, if TENSORD_OVERLAP is set.
//
// A step runs either as it is launched, before the host has seen the one before it, or only when it
// is waited for. So the masks for some steps are late, and those for others come just in time.
#ifndef TD_FAULTS_OVERLAP_H
#define TD_FAULTS_OVERLAP_H

#include "engine/backend/backend.h"

// The CPU's back end, or that stand-in for it. It serves one device, and only tokens.
const td_backend *td_overlapping(const td_backend *cpu);

#endif
