// Tells whether a model's files have changed, without reading them.
#ifndef TD_MODEL_STAMP_H
#define TD_MODEL_STAMP_H

#include "proto/core/base.h"

// A digest of the source, and of its files' names, inodes, sizes and times.
typedef uint64_t td_stamp;

#define TD_NO_STAMP 0 // the files cannot be found

// Take it before the files are read, so that a change meanwhile shows in the next one.
td_stamp td_stamp_of(const char *source);

#endif
