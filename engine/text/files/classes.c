// The table of classes.
#include "engine/text/files/classes.h"

#include <string.h>

#define END_OF_TEXT "<|endoftext|>"
#define NFC "\"normalizer\": {\"type\": \"NFC\"}"
#define GPT2_WORDS "\"pre_tokenizer\": {\"type\": \"ByteLevel\"}"
#define QWEN2_PATTERN                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}"                \
    "| ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+"
#define QWEN2_WORDS                                                                                \
    "\"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": ["                             \
    "{\"type\": \"Split\", \"behavior\": \"Isolated\","                                            \
    " \"pattern\": {\"Regex\": \"" QWEN2_PATTERN "\"}},"                                           \
    "{\"type\": \"ByteLevel\", \"use_regex\": false}]}"
#define BERT_STAGES                                                                                \
    "{\"normalizer\": {\"type\": \"BertNormalizer\"},"                                             \
    " \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"},"                                        \
    " \"decoder\": {\"type\": \"WordPiece\", \"prefix\": \"##\"}}"
#define BERT_TOKENS NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"
#define ROBERTA_TOKENS(unknown) "<s>", "</s>", unknown, "</s>", "<pad>", "<s>", "<mask>"

static const td_tokenizer_class classes[] = {
    {
        .name = "GPT2Tokenizer",
        .model_types = {"gpt2"},
        .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
        .prefix_stage = TD_PREFIX_BYTE_LEVEL,
        .rebuilds = true,
        .stages = "{" GPT2_WORDS "}",
    },
    {
        .name = "CodeGenTokenizer",
        .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
        .prefix_stage = TD_PREFIX_BYTE_LEVEL,
        .rebuilds = true,
        .stages = "{" GPT2_WORDS "}",
    },
    {
        .name = "GPTNeoXTokenizer",
        .model_types = {"gpt_neox"},
        .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, [TD_PAD_TOKEN] = "<|padding|>"},
        .prefix_stage = TD_PREFIX_BYTE_LEVEL,
        .rebuilds = true,
        .stages = "{" NFC ", " GPT2_WORDS "}",
    },
    {
        .name = "Qwen2Tokenizer",
        .model_types = {"qwen2", "qwen3"},
        .tokens = {NULL, END_OF_TEXT, END_OF_TEXT, [TD_PAD_TOKEN] = END_OF_TEXT},
        .prefix_stage = TD_PREFIX_BYTE_LEVEL,
        .rebuilds = true,
        .stages = "{" NFC ", " QWEN2_WORDS "}",
    },
    {
        .name = "LlamaTokenizer",
        .tokens = {"<s>", "</s>", "<unk>"},
        .prefix_stage = TD_PREFIX_METASPACE,
        .rebuilds = true,
    },
    {
        .name = "GemmaTokenizer",
        .model_types = {"gemma3_text"},
        .tokens = {"<bos>", "<eos>", "<unk>", [TD_PAD_TOKEN] = "<pad>", [TD_MASK_TOKEN] = "<mask>"},
        .rebuilds = true,
    },
    {
        .name = "BertTokenizer",
        .model_types = {"bert", "distilbert"},
        .tokens = {BERT_TOKENS},
        .template = TD_BERT_TEMPLATE,
        .model = "WordPiece",
        .gives_types = true,
        .rebuilds = true,
        .stages = BERT_STAGES,
    },
    {
        .name = "DistilBertTokenizer",
        .tokens = {BERT_TOKENS},
        .template = TD_BERT_TEMPLATE,
        .model = "WordPiece",
        .rebuilds = true,
        .stages = BERT_STAGES,
    },
    {
        .name = "MPNetTokenizer",
        .model_types = {"mpnet"},
        .tokens = {ROBERTA_TOKENS("[UNK]")},
        .template = TD_ROBERTA_TEMPLATE,
        .model = "WordPiece",
        .mask_takes_space = true,
        .rebuilds = true,
        .stages = BERT_STAGES,
    },
    {
        .name = "RobertaTokenizer",
        .model_types = {"roberta"},
        .tokens = {ROBERTA_TOKENS("<unk>")},
        .prefix_stage = TD_PREFIX_BYTE_LEVEL,
        .template = TD_ROBERTA_TEMPLATE,
        .model = "BPE",
        .rebuilds = true,
        .stages = "{" GPT2_WORDS "}",
    },
    {
        .name = "XLMRobertaTokenizer",
        .model_types = {"xlm-roberta"},
        .tokens = {ROBERTA_TOKENS("<unk>")},
        .prefix_stage = TD_PREFIX_WORD_MARKS,
        .template = TD_XLM_TEMPLATE,
        .model = "Unigram",
        .rebuilds = true,
    },
    {.name = "PreTrainedTokenizer"},
    {.name = "TokenizersBackend"},
    {.name = "BloomTokenizer"},
};

static bool has_name(const td_tokenizer_class *class, const char *name)
{
    const size_t size = strlen(class->name);

    return strncmp(name, class->name, size) == 0 &&
           (name[size] == '\0' || strcmp(name + size, "Fast") == 0);
}

static bool is_default_for(const td_tokenizer_class *class, const char *model_type)
{
    for (size_t i = 0; i < TD_COUNT(class->model_types) && class->model_types[i]; i++) {
        if (strcmp(class->model_types[i], model_type) == 0) {
            return true;
        }
    }
    return false;
}

const td_tokenizer_class *td_tokenizer_class_for(const char *name, const char *model_type)
{
    static const td_tokenizer_class plain = {0};
    static const td_tokenizer_class other = {.prefix_stage = TD_PREFIX_BYTE_LEVEL};

    for (size_t i = 0; i < TD_COUNT(classes); i++) {
        if (name ? has_name(&classes[i], name)
                 : is_default_for(&classes[i], model_type ? model_type : "gpt2")) {
            return &classes[i];
        }
    }
    return name ? &other : &plain;
}

bool td_class_has_model(const td_tokenizer_class *class, const char *model)
{
    return class->model && model && strcmp(class->model, model) == 0;
}
