/* The options that choose a model and how one tensor-parallel group runs it. */
#pragma once

#include "common/options/options.h"
#include "kernels/element.h"
#include "worker/model/overrides.h"

enum device_choice {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_CUDA,
};

enum load_format {
    LOAD_AUTO,
    LOAD_SAFETENSORS,
    LOAD_DUMMY,
    /* vLLM's and SGLang's names for other readers of the same files */
    LOAD_FAST_SAFETENSORS,
    LOAD_INSTANT_TENSOR,
    LOAD_RUNAI_STREAMER,
    LOAD_HF,
};

/* vLLM's and SGLang's names, of which several may stand for one format. */
enum tool_call_parser {
    TOOL_CALL_PARSER_AUTO,
    TOOL_CALL_PARSER_HERMES,
    TOOL_CALL_PARSER_QWEN,
    TOOL_CALL_PARSER_QWEN25,
    TOOL_CALL_PARSER_LLAMA3_JSON,
    TOOL_CALL_PARSER_LLAMA3,
    TOOL_CALL_PARSER_QWEN3_CODER,
    TOOL_CALL_PARSER_QWEN3_XML,
    TOOL_CALL_PARSER_GEMMA4,
    TOOL_CALL_PARSER_GRANITE,
    TOOL_CALL_PARSER_GRANITE4,
    TOOL_CALL_PARSER_MISTRAL,
    TOOL_CALL_PARSER_OPENAI,
    TOOL_CALL_PARSER_GPT_OSS,
};

/* The same. With the three after qwen3, an answer starts as thinking even without <think>. */
enum reasoning_parser {
    REASONING_PARSER_AUTO,
    REASONING_PARSER_NONE,
    REASONING_PARSER_QWEN3,
    REASONING_PARSER_QWEN3_THINKING,
    REASONING_PARSER_DEEPSEEK_R1,
    REASONING_PARSER_DEEPSEEK_R1_HYPHENATED,
    REASONING_PARSER_GEMMA4,
    REASONING_PARSER_GRANITE,
    REASONING_PARSER_MISTRAL,
    REASONING_PARSER_OPENAI_GPTOSS,
    REASONING_PARSER_GPT_OSS,
};

enum task_choice {
    TASK_AUTO,
    TASK_GENERATE,
    TASK_POOL, /* embed or score, as the checkpoint says */
    TASK_EMBED,
    TASK_SCORE,
};

enum pooling_choice {
    POOLING_AUTO,
    POOLING_CLS,
    POOLING_LAST,
    POOLING_MEAN,
};

/* As they were given. Each choice is an index in its list of names below. */
struct task_flags {
    int runner;
    int convert;
    int task;
    bool is_embedding;
    bool is_unnormalized;
    char *pooler_config;
};

struct engine_settings {
    char *model;
    char *revision;
    char *download_folder;
    char *hub_token;
    struct model_overrides overrides;
    int sampling_defaults; /* engine_settings_check() passes it on to `overrides` */
    struct task_flags task_flags;
    /* engine_settings_check() works these three out from `task_flags`. */
    enum task_choice task;
    enum pooling_choice pooling;
    int pooler_activation;                 /* 1 is on, -1 off, and 0 as the checkpoint says */
    struct option_list served_model_names; /* the first is the main one; may be empty */
    char *chat_template;
    char *template_variables; /* the text of a JSON object, or NULL */
    bool allow_special_tokens;
    enum tool_call_parser tool_call_parser;
    enum reasoning_parser reasoning_parser;
    bool report_cached_tokens;
    enum load_format load_format;
    const char *quantization; /* NULL if it is not given */
    int dtype;                /* 0 for the checkpoint's own; see engine_settings_dtype() */
    enum device_choice device;
    int64_t rank_count;
    int64_t thread_count;    /* per rank; 0 shares the cores among the ranks */
    int64_t max_model_len;   /* 0 for the model's own; OPTION_AUTO (-1) for the most that fits */
    int64_t max_sequences;   /* 0 suits the device */
    int64_t max_step_tokens; /* the same */
    int64_t max_waiting;
    int64_t kv_cache_bytes; /* 0 for a share of the memory */
    double gpu_memory_share;
    bool eager;
    bool prefix_caching;
    int64_t stall_timeout_ms;
    int64_t restart_after_ms;
    int64_t startup_timeout_ms;
    int64_t transport_timeout_ms;
    int64_t max_restarts;
    int64_t probe_interval_ms;
    int64_t resumable_timeout_ms;
    int64_t resumable_bytes;
    /* Internal: how many workers share this machine, which divides the automatic sizes. */
    int64_t local_workers;
    int64_t local_worker_index; /* internal: which of them this is, and so which GPUs it takes */
    int64_t admission_fd;       /* internal: see struct group_config */
    bool share_gpu;             /* for tests: all of a worker's ranks use one GPU */
};

extern const struct option_spec engine_settings_specs[];

/*
 * Checks that there is a model, and works out the settings that follow from others. The hub's
 * flags go into the environment, so call it before any thread starts.
 */
bool engine_settings_check(struct engine_settings *settings, struct error *error);
/* The type to hold weights in, given the checkpoint's. */
enum element_type engine_settings_dtype(const struct engine_settings *settings,
                                        enum element_type stored_type);

/* Private to settings.c and settings_task.c. */
extern const char *const engine_runner_names[], *const engine_convert_names[],
                                                    *const engine_task_names[];
bool engine_settings_check_pooler(const char *text, struct error *error);
bool engine_settings_read_task(struct engine_settings *settings, struct error *error);
