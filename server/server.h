// The daemon: one loop that joins the listeners, the connections and the engine.
#ifndef TD_SERVER_SERVER_H
#define TD_SERVER_SERVER_H

#include "server/config/options.h"

// Serves until a signal or a device fault stops it. Fails with TD_DEVICE_ERROR after a fault, and
// otherwise only if it could not start.
td_status td_serve(const td_options *options, td_error *error);

#endif
