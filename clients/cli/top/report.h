// What top reports: the daemon's state, and its rates between two results of `info`.
#ifndef TD_CLI_TOP_REPORT_H
#define TD_CLI_TOP_REPORT_H

#include <jansson.h>

#include "clients/c/tensord.h"

// Each returns a new document, as docs/tensorctl.md describes it, or NULL if memory is short.
// Rates and latencies are null if `before` is NULL, or if the daemon has restarted since.
json_t *td_top_report(const char *address, const tensord_value *now, const tensord_value *before);
json_t *td_top_outage(const char *address, const tensord_error *error);

#endif
