// A client's names for its graphs.
#ifndef TD_TENSOR_GRAPH_JOBS_H
#define TD_TENSOR_GRAPH_JOBS_H

#include "engine/tensor/session.h"

// Frees any graph of that name, and leaves the error for its runs to repeat.
void td_session_fail_graph(td_session *session, td_text name, const td_error *error);
void td_session_forget_graphs(td_session *session);

#endif
