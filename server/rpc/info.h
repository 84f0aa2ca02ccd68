// What the daemon says about itself to clients. None of it waits for a device.
#ifndef TD_SERVER_INFO_H
#define TD_SERVER_INFO_H

#include "server/state.h"

// The result of the `info` method.
void td_pack_info(td_buffer *out, const td_server *server, bool with_plans);

uint64_t td_resident_memory(void); // of this process; 0 if it cannot be read

#endif
