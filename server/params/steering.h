// The type of parameter that holds a steering vector: {layer, vector, scale}.
#ifndef TD_SERVER_STEERING_H
#define TD_SERVER_STEERING_H

#include "server/params/param.h"

td_value_reader td_read_steering;

#endif
