// Decides how much other work runs between two tokens of a stream, on a device where a full step
// takes many times as long as a token.
//
// A round is one step of each model that has work, so a stream gets one token in each. The pacer
// has no clock: it is told how long each round took.
#ifndef TD_DECODE_PACER_H
#define TD_DECODE_PACER_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

// Allowances, besides a count of prefill rows for each step of a round.
#define TD_STREAMS_ALONE 0 // no prefill, and no step of a model that has no stream
#define TD_UNPACED INT_MAX

// What a round has run.
typedef struct {
    int64_t microseconds;
    bool has_streams;
    bool has_other_work; // anything that TD_STREAMS_ALONE leaves out
    int prefill_rows;    // the most in one step
} td_round;

// It starts zeroed.
typedef struct {
    int64_t alone_us[2]; // of the last two rounds that had no other work; 0 if there was none
    int rounds_since;    // the later of those
    int rounds_to_rest;
    int rows;
} td_pacer;

// Learns from the round that has ended, and returns the allowance for the next.
int td_pacer_next_round(td_pacer *pacer, const td_round *ended, bool anyone_streams);

#endif
