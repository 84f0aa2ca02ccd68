// Finds a method, among all that the daemon has.
#ifndef TD_SERVER_METHODS_H
#define TD_SERVER_METHODS_H

#include "server/rpc/method.h"

const td_method *td_method_named(td_text name); // NULL if there is none

#endif
