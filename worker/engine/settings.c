#include "worker/engine/settings.h"

#include "kernels/backend.h"
#include "worker/model/formats/format.h"

#define AT(member) .offset = offsetof(struct engine_settings, member)
#define HOUR_MS 3600000

static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
static const char *const load_formats[] = {"auto", "safetensors", "dummy", "fastsafetensors", NULL};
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
    {"served-model-name", {0}, OPTION_LIST, AT(served_model_names), .value_name = "NAME",
     .takes_several = true,
     .help = "A name for the model in the API; answers carry the first. By default, --model as "
             "it was given."},
    {"chat-template", {0}, OPTION_TEXT, AT(chat_template), .value_name = "FILE",
     .help = "A Jinja file, or its text, to use in place of the model's chat template."},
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
     1, 65536, .takes_auto = true,
     .help = "The most tokens in one step; longer prompts go in chunks. By default, 256 on a CPU, "
             "2048 on a GPU and 8192 on one of 64GiB; or twice --max-num-seqs if that is more."},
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
    {"max-restarts", {0}, OPTION_INTEGER, AT(max_restarts), "5", 0, 1000000,
     .help = "Restarts of the ranks, with no healthy minute between, before the worker exits."},
    {"resumable-timeout", {0}, OPTION_DURATION, AT(resumable_timeout_ms), "5m", 500, HOUR_MS,
     .help = "How long a worker keeps the tokens of a resumable stream that has ended or was cut."},
    {"resumable-memory", {0}, OPTION_SIZE, AT(resumable_bytes), "64MiB", 0, 0x1p40,
     .help = "Memory in each worker for the tokens of resumable streams, at 8 bytes each. The "
             "oldest streams make way."},
    {"trust-remote-code", {0}, OPTION_IGNORED,
     .help = "Lockstep never runs a model's own code."},
    {"enable-auto-tool-choice", {0}, OPTION_IGNORED,
     .help = "Lockstep always lets the model choose a tool."},
    {"disable-overlap", {"disable-overlap-schedule"}, OPTION_IGNORED,
     .help = "Lockstep plans each step after the one before."},
    {"local-workers", {0}, OPTION_INTEGER, AT(local_workers), "1", 1, 1024, .help = NULL},
    {"local-worker-index", {0}, OPTION_INTEGER, AT(local_worker_index), "0", 0, 1023, .help = NULL},
    {"admission-fd", {0}, OPTION_INTEGER, AT(admission_fd), NULL, 1, INT32_MAX, .help = NULL},
    {"share-gpu", {0}, OPTION_SWITCH, AT(share_gpu), .help = NULL},
    {0},
};
/* clang-format on */

bool engine_settings_check(struct engine_settings *settings, struct error *error)
{
    if (!settings->model || settings->model[0] == '\0')
        return error_set(error, "--model is required: a folder, or an id on the Hugging Face hub");
    if (settings->max_step_tokens == OPTION_AUTO)
        settings->max_step_tokens = 0;
    return model_format_check_flag(settings->quantization, error);
}

enum element_type engine_settings_dtype(const struct engine_settings *settings,
                                        enum element_type stored_type)
{
    const enum element_type types[COUNT_OF(dtypes) - 1] = {
        stored_type, ELEMENT_BF16, ELEMENT_F16, ELEMENT_F16, ELEMENT_F32, ELEMENT_F32,
    };
    return types[settings->dtype];
}
