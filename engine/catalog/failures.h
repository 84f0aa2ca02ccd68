// The models of a folder that have lately failed to load. Until their files change, or half a
// minute has passed, a call gets the same error without another attempt.
#ifndef TD_CATALOG_FAILURES_H
#define TD_CATALOG_FAILURES_H

#include "engine/model/checkpoint/stamp.h"
#include "proto/core/status.h"

typedef struct {
    td_stamp stamp;
    int64_t expires_at; // by td_microseconds
    td_error error;
} td_failure;

// It starts zeroed. Models are told apart by their stamps, which cover the files' inodes.
typedef struct {
    td_failure *items;
    size_t count;
    size_t capacity;
} td_failures;

void td_failures_free(td_failures *failures);

// A lack of memory or of descriptors is not the model's fault, and is not remembered.
void td_failures_add(td_failures *failures, td_stamp stamp, const td_error *error);

// NULL if these files have not failed lately.
const td_error *td_failures_find(const td_failures *failures, td_stamp stamp);

#endif
