// A team of threads that share out the items of one loop at a time.
#ifndef TD_CPU_TEAM_H
#define TD_CPU_TEAM_H

#include "proto/core/base.h"
#include "proto/core/status.h"

typedef struct td_team td_team;

// `member` is below the team's size, and no two threads have the same one.
typedef void td_team_work(const void *context, int item, int member);

// The thread that calls td_team_run is one of the `size` members.
td_status td_team_start(td_team **started, int size, td_error *error);
void td_team_stop(td_team *team);
int td_team_size(const td_team *team);

// Returns when every item is done. A coroutine that is cancelled leaves items out.
void td_team_run(td_team *team, int items, td_team_work *work, const void *context);

// Where work that runs as a coroutine may pause, and leave the team to others. It is called before
// every item, so only long items and long stretches between loops need to call it. If this returns
// false the work is cancelled: it should end soon, and what it has written is never read.
bool td_keep_going(void);

// For the condition of a loop whose rounds are too short for a call each.
static inline bool td_keep_going_at(int64_t round)
{
    return round % 65536 != 65535 || td_keep_going();
}

#endif
