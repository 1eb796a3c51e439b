#include "worker/engine/settings.h"

#include <stdlib.h>
#include <strings.h>

#include "kernels/backend.h"
#include "worker/model/formats/format.h"

#define AT(member) .offset = offsetof(struct engine_settings, member)
#define HOUR_MS 3600000
#define MAX_STEP_TOKENS 65536
/* What a bare --hf-token means, as in vLLM: the token that is already there. */
#define SAVED_TOKEN "true"

static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
static const char *const load_formats[] = {
    "auto",          "safetensors",    "dummy", "fastsafetensors",
    "instanttensor", "runai_streamer", "hf",    NULL};
/* vLLM's and SGLang's names for the model's defaults, and then for neutral ones. */
static const char *const sampling_defaults[] = {"auto", "model", "vllm", "openai", NULL};
#define FIRST_NEUTRAL_DEFAULTS 2
static const char *const dtypes[] = {"auto",    "bfloat16", "float16", "half",
                                     "float32", "float",    NULL};
static const char *const tool_call_parsers[] = {
    "auto",     "hermes",      "qwen",      "qwen25",  "llama3_json",
    "llama3",   "qwen3_coder", "qwen3_xml", "gemma4",  "granite",
    "granite4", "mistral",     "openai",    "gpt-oss", NULL};
static const char *const reasoning_parsers[] = {
    "auto",   "none",    "qwen3",   "qwen3-thinking", "deepseek_r1", "deepseek-r1",
    "gemma4", "granite", "mistral", "openai_gptoss",  "gpt-oss",     NULL};

/* clang-format off */
const struct option_spec engine_settings_specs[] = {
    {"model", {"model-path"}, OPTION_TEXT, AT(model), .value_name = "MODEL", .positional = true,
     .help = "A Hugging Face model: a folder, or an id on the hub."},
    {"revision", {0}, OPTION_TEXT, AT(revision), .value_name = "REVISION",
     .help = "The hub model's branch, tag or commit."},
    {"download-dir", {0}, OPTION_TEXT, AT(download_folder), .value_name = "FOLDER",
     .help = "The cache of models from the hub, in place of HF_HUB_CACHE."},
    {"hf-token", {0}, OPTION_TEXT, AT(hub_token), .value_name = "TOKEN", .is_secret = true,
     .bare_value = SAVED_TOKEN,
     .help = "A token for the hub. HF_TOKEN does the same, and keeps it out of the process list."},
    {"hf-overrides", {"json-model-override-args"}, OPTION_OBJECT, AT(overrides.config),
     .check = model_overrides_check_config,
     .help = "Changes to config.json: its architectures, positions and RoPE. With "
             "classifier_from_token, a text generator scores by the logits of two tokens."},
    {"rope-scaling", {0}, OPTION_OBJECT, AT(overrides.rope_scaling),
     .help = "The same as rope_scaling in --hf-overrides."},
    {"generation-config", {"sampling-defaults"}, OPTION_CHOICE, AT(sampling_defaults), "auto",
     .choices = sampling_defaults,
     .help = "With vllm or openai, the sampling defaults in generation_config.json do not count."},
    {"override-generation-config", {0}, OPTION_OBJECT, AT(overrides.sampling),
     .check = model_overrides_check_sampling,
     .help = "Sampling defaults, such as {\"temperature\": 0.6}. Its max_new_tokens also caps "
             "every answer."},
    {"runner", {0}, OPTION_CHOICE, AT(task_flags.runner), "auto", .choices = engine_runner_names,
     .help = "Whether the model generates, or is pooled into embeddings or scores. With auto, as "
             "its checkpoint says."},
    {"convert", {0}, OPTION_CHOICE, AT(task_flags.convert), "auto",
     .choices = engine_convert_names,
     .help = "Pool the model into embeddings (embed) or scores (classify)."},
    {"task", {0}, OPTION_CHOICE, AT(task_flags.task), "auto", .choices = engine_task_names,
     .help = "An older flag for --runner and --convert."},
    {"is-embedding", {0}, OPTION_SWITCH, AT(task_flags.is_embedding),
     .help = "The same as --runner pooling."},
    {"pooler-config", {"override-pooler-config"}, OPTION_OBJECT, AT(task_flags.pooler_config),
     .check = engine_settings_check_pooler,
     .help = "Overrides the checkpoint's pooling: pooling_type is CLS, LAST or MEAN, and "
             "use_activation says whether embeddings are normalised and scores are squashed."},
    {"disable-normalize-embedding", {0}, OPTION_SWITCH, AT(task_flags.is_unnormalized),
     .help = "The same as --pooler-config.use_activation false."},
    {"served-model-name", {0}, OPTION_LIST, AT(served_model_names), .value_name = "NAME",
     .takes_several = true,
     .help = "A name for the model in the API; answers carry the first. By default, --model as "
             "it was given."},
    {"chat-template", {0}, OPTION_TEXT, AT(chat_template), .value_name = "FILE",
     .help = "A Jinja file, or its text, to use in place of the model's chat template. For a "
             "model that scores, it frames each pair."},
    {"default-chat-template-kwargs", {0}, OPTION_OBJECT, AT(template_variables),
     .help = "Variables for the chat template, such as {\"enable_thinking\": false}. A request's "
             "chat_template_kwargs override them."},
    {"allow-special-tokens", {0}, OPTION_SWITCH, AT(allow_special_tokens),
     .help = "Turn special tokens that are spelled in messages into control tokens. A client can "
             "then forge a turn."},
    {"tool-call-parser", {0}, OPTION_CHOICE, AT(tool_call_parser), "auto",
     .choices = tool_call_parsers,
     .help = "How the model writes tool calls. With auto, as its chat template does."},
    {"reasoning-parser", {0}, OPTION_CHOICE, AT(reasoning_parser), "auto",
     .choices = reasoning_parsers,
     .help = "How the model marks its reasoning. With auto, as its chat template does."},
    {"enable-prompt-tokens-details", {"enable-cache-report"}, OPTION_SWITCH,
     AT(report_cached_tokens),
     .help = "Tell every client, in usage, how many of a prompt's tokens the prefix cache had. By "
             "default, only those that send a cache_salt are told."},
    {"load-format", {0}, OPTION_CHOICE, AT(load_format), "auto", .choices = load_formats,
     .help = "With dummy, weights are random and none are downloaded."},
    {"dtype", {0}, OPTION_CHOICE, AT(dtype), "auto", .choices = dtypes,
     .help = "The type that unquantised weights are held in; auto keeps the checkpoint's. A GPU "
             "uses bfloat16 in place of float32, and of float16 if the model overflows that."},
    {"quantization", {"q"}, OPTION_TEXT, AT(quantization), .value_name = "fp8|int8|int4",
     .check = model_format_check_flag,
     .help = "Quantise a 16-bit or 32-bit checkpoint as it loads. One that is already quantised "
             "needs no flag."},
    {"device", {0}, OPTION_CHOICE, AT(device), "auto", .choices = devices,
     .help = "Where the model runs. With auto, on the CPU only if no NVIDIA GPU is present."},
    {"tensor-parallel-size", {"tp", "tp-size"}, OPTION_INTEGER, AT(rank_count), "1",
     1, BACKEND_MAX_RANKS,
     .help = "Ranks in each worker: any number up to the model's query heads."},
    {"threads", {0}, OPTION_INTEGER, AT(thread_count), NULL, 1, 256,
     .help = "Threads in each rank. By default, the ranks share the usable cores."},
    {"max-model-len", {"context-length"}, OPTION_INTEGER, AT(max_model_len), NULL, 2, 1 << 24,
     .takes_auto = true,
     .help = "The most tokens in a prompt and its answer. By default, the model's own limit; with "
             "auto or -1, as much of that as the KV cache holds."},
    {"max-num-seqs", {"max-running-requests"}, OPTION_INTEGER, AT(max_sequences), NULL, 1, 4096,
     .help = "The most sequences that a worker runs at once. By default, 128 on a CPU "
             "and 256 on a GPU; fewer if the KV cache holds fewer recurrent states."},
    {"max-num-batched-tokens", {"chunked-prefill-size"}, OPTION_INTEGER, AT(max_step_tokens), NULL,
     1, 1 << 24, .takes_auto = true,
     .help = "The most tokens in one step; longer prompts go in chunks. By default, 256 on a CPU, "
             "2048 on a GPU and 8192 on one of 64GiB; or twice --max-num-seqs if that is more. "
             "A step never has over 65536."},
    {"max-waiting-seqs", {0}, OPTION_INTEGER, AT(max_waiting), "128", 0, 65536,
     .help = "How many more a worker holds waiting, before it refuses new ones."},
    {"kv-cache-size", {"kv-cache-memory-bytes"}, OPTION_SIZE, AT(kv_cache_bytes), NULL, 1, 0x1p50,
     .help = "Memory for each worker's KV cache, recurrent layers' states included. By default, "
             "on a CPU, 4GiB or one full context, within half of what the weights leave."},
    {"gpu-memory-utilization", {"mem-fraction-static"}, OPTION_NUMBER, AT(gpu_memory_share), "0.9",
     0.001, 1,
     .help = "The share of each GPU's memory for weights, buffers, graphs and the KV cache, which "
             "gets what the others leave. Never more than is free."},
    {"enforce-eager", {"disable-cuda-graph"}, OPTION_SWITCH, AT(eager),
     .help = "Launch a GPU's kernels one by one, and replay no graphs."},
    {"enable-prefix-caching", {0}, OPTION_SWITCH, AT(prefix_caching), "true",
     .help = "Reuse the KV cache of prompts that begin alike."},
    {"stall-timeout", {0}, OPTION_DURATION, AT(stall_timeout_ms), "2s", 500, HOUR_MS,
     .help = "How long a group may have work and make no progress before it counts as stalled."},
    {"restart-after", {0}, OPTION_DURATION, AT(restart_after_ms), "5s", 500, HOUR_MS,
     .help = "How long after its last progress a stalled group's ranks are replaced."},
    {"startup-timeout", {0}, OPTION_DURATION, AT(startup_timeout_ms), "60s", 500, HOUR_MS,
     .help = "How long starting ranks may make no progress. Loading itself may take any time."},
    {"transport-timeout", {0}, OPTION_DURATION, AT(transport_timeout_ms), "30s", 500, HOUR_MS,
     .help = "How long the trial of a transport between GPUs may make no progress."},
    {"probe-interval", {0}, OPTION_DURATION, AT(probe_interval_ms), "15s", 50, 24 * HOUR_MS,
     .help = "How often a worker checks its values against a known answer. A busy one checks less "
             "often if that would take over 1% of its time."},
    {"max-restarts", {0}, OPTION_INTEGER, AT(max_restarts), "5", 0, 1000000,
     .help = "Restarts of the ranks, with no healthy minute between, before the worker exits."},
    {"resumable-timeout", {0}, OPTION_DURATION, AT(resumable_timeout_ms), "5m", 500, HOUR_MS,
     .help = "How long a worker keeps the tokens of a resumable stream that has ended or was cut."},
    {"resumable-memory", {0}, OPTION_SIZE, AT(resumable_bytes), "64MiB", 0, 0x1p40,
     .help = "Memory in each worker for the tokens of resumable streams, at 8 bytes each. The "
             "oldest streams make way."},
    {"local-workers", {0}, OPTION_INTEGER, AT(local_workers), "1", 1, 1024, .help = NULL},
    {"local-worker-index", {0}, OPTION_INTEGER, AT(local_worker_index), "0", 0, 1023, .help = NULL},
    {"admission-fd", {0}, OPTION_INTEGER, AT(admission_fd), NULL, 1, INT32_MAX, .help = NULL},
    {"share-gpu", {0}, OPTION_SWITCH, AT(share_gpu), .help = NULL},
    {0},
};
/* clang-format on */

static void export_hub_flags(const struct engine_settings *settings)
{
    if (settings->download_folder)
        setenv("HF_HUB_CACHE", settings->download_folder, 1);
    if (!settings->hub_token)
        return;
    unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    if (strcasecmp(settings->hub_token, SAVED_TOKEN) != 0)
        setenv("HF_TOKEN", settings->hub_token, 1);
}

bool engine_settings_check(struct engine_settings *settings, struct error *error)
{
    if (!settings->model || settings->model[0] == '\0')
        return error_set(error, "--model is required: a folder, or an id on the Hugging Face hub");
    if (settings->max_step_tokens == OPTION_AUTO)
        settings->max_step_tokens = 0;
    settings->max_step_tokens = MIN_OF(settings->max_step_tokens, MAX_STEP_TOKENS);
    settings->overrides.has_neutral_sampling =
        settings->sampling_defaults >= FIRST_NEUTRAL_DEFAULTS;
    export_hub_flags(settings);
    return model_overrides_check_together(&settings->overrides, error) &&
           engine_settings_read_task(settings, error);
}

enum element_type engine_settings_dtype(const struct engine_settings *settings,
                                        enum element_type stored_type)
{
    const enum element_type types[COUNT_OF(dtypes) - 1] = {
        stored_type, ELEMENT_BF16, ELEMENT_F16, ELEMENT_F16, ELEMENT_F32, ELEMENT_F32,
    };
    return types[settings->dtype];
}
