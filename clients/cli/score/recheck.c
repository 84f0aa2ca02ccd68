// Scores stored records again, and compares their totals.
#include "clients/cli/score/recheck.h"

#include <math.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

#define FIRST_RECORDS 16
#define BIAS_SHARE (1.0 / 64) // of a token's rounding, which may have one sign throughout

// How far one token's value may move between two devices, or two sizes of a step. These follow from
// the largest errors in docs/performance.md.
static double rounding_of(td_text dtype)
{
    return td_text_equals(dtype, "f32") ? 1e-3 : td_text_equals(dtype, "f16") ? 0.05 : 0.75;
}

td_recheck td_recheck_start(td_queue *queue, const tensord_value *model)
{
    return (td_recheck){
        .queue = queue,
        .rounding = rounding_of(td_text_of(tensord_value_find(model, "dtype"))),
    };
}

void td_recheck_free(td_recheck *recheck)
{
    td_free(recheck->last);
}

static td_status compare(const td_recheck *recheck, const tensord_result *result, td_error *error)
{
    const td_score_totals *stored = &recheck->stored;
    const double count = (double)stored->count;
    const double tolerance = recheck->rounding * (sqrt(count) + BIAS_SHARE * count);

    if ((int64_t)result->count == stored->count &&
        fabs(result->total - stored->total) <= tolerance) {
        return TD_OK;
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "its line %s was scored with another model: it has a total of %.6g for %s "
                   "tokens, and this model gives %.6g for %s",
                   td_count_text(recheck->stored_at).text, stored->total,
                   td_count_text(stored->count).text, result->total,
                   td_count_text((int64_t)result->count).text);
}

td_status td_recheck_finish(td_recheck *recheck, td_error *error)
{
    const tensord_result *result;
    tensord_error failure;
    td_document *last = recheck->last;

    recheck->last = NULL;
    if (!last) {
        return TD_OK;
    }
    if (!td_queue_push(recheck->queue, last)) {
        return td_fail_memory(error);
    }

    const td_status status = td_queue_wait(&result, recheck->queue, &failure)
                                 ? td_fail(error, TD_INTERNAL, "%s", failure.message)
                                 : compare(recheck, result, error);
    td_queue_pop(recheck->queue);
    return status;
}

td_status td_recheck_add(td_recheck *recheck, td_document *document, td_score_totals stored,
                         int64_t line, td_error *error)
{
    if (document->problem || stored.count == 0 || !isfinite(stored.total)) {
        td_free(document);
        return TD_OK;
    }
    td_free(recheck->last);
    recheck->last = document;
    recheck->stored = stored;
    recheck->stored_at = line;

    const int64_t number = ++recheck->records;
    const bool is_power_of_two = (number & (number - 1)) == 0;
    return number <= FIRST_RECORDS || is_power_of_two ? td_recheck_finish(recheck, error) : TD_OK;
}
