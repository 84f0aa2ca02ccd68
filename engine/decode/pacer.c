// Times the streams alone now and then, and steers the allowance so that a round takes a fixed
// multiple of that time.
#include "engine/decode/pacer.h"

#include "proto/core/base.h"

// A round's time, over that of the streams alone: what is aimed at, and what is too much.
#define TARGET_RATIO 2.4
#define OVERRUN_RATIO 2.8

// So few rows cost little more than one, since a step reads all the weights anyway.
#define MIN_ROWS 4

#define ROUNDS_BETWEEN_TIMINGS 8
#define MAX_REST_ROUNDS 32

static void learn(td_pacer *pacer, const td_round *round)
{
    // Whatever else the machine does only ever adds time, so the shorter one is the truer.
    const double alone = (double)TD_MIN(pacer->alone_us[0], pacer->alone_us[1]);
    const double ratio = (double)round->microseconds / alone;
    const double fitting = round->prefill_rows * (TARGET_RATIO - 1) / TD_MAX(ratio - 1, 0.01);

    if (round->prefill_rows == pacer->rows || ratio > TARGET_RATIO) {
        pacer->rows = (int)TD_MAX(TD_MIN(fitting, 2.0 * pacer->rows), MIN_ROWS);
    }

    // Even the smallest step of another model may be too long. The streams then get as much time
    // to themselves, which keeps most of their gaps short.
    if (ratio > OVERRUN_RATIO) {
        pacer->rounds_to_rest = (int)TD_MIN(ratio, MAX_REST_ROUNDS);
    }
    pacer->rounds_since++;
}

int td_pacer_next_round(td_pacer *pacer, const td_round *ended, bool anyone_streams)
{
    if (!anyone_streams) {
        *pacer = (td_pacer){0};
        return TD_UNPACED;
    }
    if (ended->has_streams && !ended->has_other_work) {
        pacer->alone_us[1] = pacer->alone_us[0];
        pacer->alone_us[0] = TD_MAX(ended->microseconds, 1);
        pacer->rounds_since = 0;
        pacer->rounds_to_rest -= pacer->rounds_to_rest > 0;
    } else if (ended->has_streams && pacer->alone_us[1] > 0) {
        learn(pacer, ended);
    }
    if (pacer->alone_us[1] == 0 || pacer->rounds_to_rest > 0 ||
        pacer->rounds_since == ROUNDS_BETWEEN_TIMINGS) {
        return TD_STREAMS_ALONE;
    }
    pacer->rows = TD_MAX(pacer->rows, MIN_ROWS);
    return pacer->rows;
}
