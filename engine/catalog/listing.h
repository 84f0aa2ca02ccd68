// The result of a list job.
#ifndef TD_CATALOG_LISTING_H
#define TD_CATALOG_LISTING_H

#include "engine/catalog/state.h"

// The models that are served, and then those of the last scan that could be.
td_status td_list_models(td_task *task, const td_catalog *catalog, td_error *error);

#endif
