// What `tensorctl pull` knows of the cache.
#ifndef TD_CLI_HUB_PULL_H
#define TD_CLI_HUB_PULL_H

#include "clients/cli/hub/fetch.h"

// Whether the cache has each file that the model needs, and the daemon would take its settings. The
// job has its id and its folder, and no hub. This sets its commit.
bool td_pull_is_servable(td_pull *job);

#endif
