// The end of a model that pools: from the last layer's rows to a text's vector, or a pair's score.
// It follows sentence-transformers' modules, and that library's defaults where there are none.
#ifndef TD_MODEL_POOLING_H
#define TD_MODEL_POOLING_H

#include "engine/model/arch/builder.h"

// The head of a sequence classifier: two dense modules over a text's first row.
typedef struct {
    const char *hidden;
    td_dense_activation activation;
    const char *output;
} td_classifier;

// Whether the checkpoint's modules make an embedder of its network.
bool td_is_published_to_pool(const td_builder *builder);

// Each adds the ops that follow the layers, and fills in the model's `embedder`.
void td_add_encoder_pooling(td_builder *builder, const td_classifier *classifier);
void td_add_decoder_pooling(td_builder *builder, td_step_norm final_norm);

#endif
