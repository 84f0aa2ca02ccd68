// The methods that embed texts and rerank them.
#ifndef TD_SERVER_VECTOR_METHODS_H
#define TD_SERVER_VECTOR_METHODS_H

#include "server/rpc/method.h"

extern const td_method_table td_vector_methods;

#endif
