#include "common/options/foreign.h"

#include "common/options/value.h"

#define ENGINE "tensor-parallel-size"
#define SERVER "max-body-size"
#define ANY "*"
#define OFF "false"
#define NEVER ""

static const char speed[] = "it tunes another engine's speed, and changes no answer";
static const char logs[] =
    "the log has one level of detail; --access-log adds a line for a request";
static const char text_only[] = "Lockstep reads only text";
static const char one_machine[] = "a model runs on one machine, split only by "
                                  "--tensor-parallel-size";
static const char no_experts[] = "Lockstep runs no models with experts";
static const char no_adapters[] = "Lockstep loads no adapters; merge one into its base model";
static const char no_speculation[] = "Lockstep does no speculative decoding";
static const char generates[] = "Lockstep only generates text";
static const char sampling[] = "sampling defaults come from the model's generation_config.json; "
                               "edit it in a copy of the model's folder";

/* clang-format off */
static const struct option_foreign flags[] = {
    /* The same thing by another name */
    {"disable-radix-cache", FOREIGN_ANTONYM, .own = "enable-prefix-caching"},
    {"disable-decode-cuda-graph", FOREIGN_SYNONYM, .own = "enforce-eager"},
    {"log-requests enable-log-requests", FOREIGN_SYNONYM, .own = "access-log"},
    {"shutdown-timeout", FOREIGN_SYNONYM, .own = "drain-timeout"},
    {"worker-urls", FOREIGN_SYNONYM, .own = "worker"},

    /* Nothing to choose */
    {"enable-chunked-prefill enable-mixed-chunk", FOREIGN_SWITCH, ENGINE, ANY,
     "prefill is always chunked, which changes no answer"},
    {"disable-custom-all-reduce enable-p2p-check enable-nccl-nvls enable-symm-mem",
     FOREIGN_SWITCH, ENGINE, ANY,
     "Lockstep tries each transport between GPUs, and uses one that works"},
    {"async-scheduling enable-torch-compile enable-flashinfer-autotune disable-cascade-attn "
     "disable-hybrid-kv-cache-manager disable-async-output-proc disable-cuda-graph-padding "
     "disable-frontend-multiprocessing use-v2-block-manager multi-step-stream-outputs "
     "enable-tokenizer-batch-encode skip-server-warmup sleep-on-idle use-tqdm-on-load "
     "o0 o1 o2 o3",
     FOREIGN_SWITCH, ENGINE, ANY, speed},
    {"attention-backend prefill-attention-backend decode-attention-backend attention-config "
     "sampling-backend linear-backend kernel-config distributed-executor-backend block-size "
     "page-size swap-space compilation-config cc optimization-level o "
     "performance-mode max-cudagraph-capture-size max-seq-len-to-capture cuda-graph-max-bs "
     "torch-compile-max-bs num-scheduler-steps num-continuous-decode-steps stream-interval "
     "schedule-conservativeness scheduler-recv-interval preemption-mode max-prefill-tokens "
     "max-num-partial-prefills max-long-partial-prefills long-prefill-token-threshold "
     "prefix-caching-hash-algo radix-eviction-policy api-server-count tokenizer-worker-num "
     "tokenizer-pool-size max-parallel-loading-workers safetensors-load-strategy",
     FOREIGN_VALUE, ENGINE, ANY, speed},
    {"cudagraph-capture-sizes cuda-graph-sizes cuda-graph-bs", FOREIGN_NUMBERS, ENGINE, ANY, speed},
    {"guided-decoding-backend grammar-backend", FOREIGN_VALUE, ENGINE,
     "auto xgrammar outlines guidance llguidance lm-format-enforcer",
     "structured output is always on, and has one implementation"},
    {"model-impl", FOREIGN_VALUE, ENGINE, ANY, "each model has one implementation"},
    {"code-revision", FOREIGN_VALUE, ENGINE, ANY, "Lockstep never runs a model's own code"},
    {"language-model-only disable-chunked-mm-input disable-mm-preprocessor-cache skip-mm-profiling",
     FOREIGN_SWITCH, ENGINE, ANY, text_only},
    {"limit-mm-per-prompt mm-processor-cache-gb mm-processor-cache-type mm-processor-kwargs "
     "mm-encoder-tp-mode mm-encoder-attn-backend media-io-kwargs allowed-local-media-path",
     FOREIGN_VALUE, ENGINE, ANY, text_only},
    {"enable-metrics", FOREIGN_SWITCH, SERVER, ANY, "/metrics is always served"},
    {"enable-request-id-headers", FOREIGN_SWITCH, SERVER, ANY,
     "every response has an x-request-id"},
    {"disable-fastapi-docs", FOREIGN_SWITCH, SERVER, ANY, "there are no such pages"},
    {"disable-log-requests disable-log-stats disable-uvicorn-access-log show-time-cost",
     FOREIGN_SWITCH, SERVER, ANY, logs},
    {"log-level log-level-http uvicorn-log-level log-requests-level max-log-len "
     "decode-log-interval disable-access-log-for-endpoints", FOREIGN_VALUE, SERVER, ANY, logs},

    /* Done in another way */
    {"max-total-tokens num-gpu-blocks-override", FOREIGN_VALUE, ENGINE, NEVER,
     "use --kv-cache-size, which is in bytes"},
    {"watchdog-timeout", FOREIGN_VALUE, ENGINE, NEVER, "use --stall-timeout and --restart-after"},
    {"dist-timeout", FOREIGN_VALUE, ENGINE, NEVER, "use --startup-timeout"},
    {"download-dir", FOREIGN_VALUE, ENGINE, NEVER, "set the variable HF_HUB_CACHE"},
    {"hf-token", FOREIGN_VALUE, ENGINE, NEVER, "set the variable HF_TOKEN"},
    {"base-gpu-id", FOREIGN_VALUE, ENGINE, "0", "choose GPUs with CUDA_VISIBLE_DEVICES"},
    {"device-ids", FOREIGN_VALUE, ENGINE, NEVER, "choose GPUs with CUDA_VISIBLE_DEVICES"},
    {"tokenizer tokenizer-path tokenizer-revision", FOREIGN_VALUE, ENGINE, NEVER,
     "leave it out: the tokenizer is the tokenizer.json in the model's folder"},
    {"tokenizer-mode", FOREIGN_VALUE, ENGINE, "auto hf fast slow",
     "the tokenizer is always the model's tokenizer.json"},
    {"config-format", FOREIGN_VALUE, ENGINE, "auto hf",
     "a model is always read from its config.json"},
    {"hf-overrides json-model-override-args rope-scaling rope-theta hf-config-path",
     FOREIGN_VALUE, ENGINE, NEVER, "edit config.json in a copy of the model's folder"},
    {"disable-sliding-window", FOREIGN_SWITCH, ENGINE, OFF, "attention is as config.json says"},
    {"generation-config sampling-defaults", FOREIGN_VALUE, ENGINE, "auto model", sampling},
    {"override-generation-config preferred-sampling-params", FOREIGN_VALUE, ENGINE, NEVER,
     sampling},
    {"seed random-seed", FOREIGN_VALUE, ENGINE, "0",
     "a server has no seed; give `seed` in each request"},
    {"chat-template-content-format", FOREIGN_VALUE, ENGINE, "auto",
     "the chat template decides what form content has"},
    {"response-role", FOREIGN_VALUE, ENGINE, "assistant", "an answer's role is always assistant"},
    {"enable-force-include-usage", FOREIGN_SWITCH, ENGINE, OFF,
     "a request asks for usage with stream_options.include_usage"},
    {"allow-auto-truncate", FOREIGN_SWITCH, ENGINE, OFF, "a prompt that is too long gets a 400"},
    {"max-logprobs", FOREIGN_VALUE, ENGINE, "20", "a request may ask for up to 20"},
    {"logprobs-mode", FOREIGN_VALUE, ENGINE, "raw_logprobs",
     "log-probabilities are the model's own, before any sampling settings"},
    {"enable-deterministic-inference", FOREIGN_SWITCH, ENGINE, OFF,
     "a CPU's answers never depend on the batch, and a GPU has no such mode"},
    {"structured-outputs-config constrained-json-whitespace-pattern", FOREIGN_VALUE, ENGINE, NEVER,
     "leave it out: structured output is always on, and has no settings"},
    {"scheduling-policy schedule-policy", FOREIGN_VALUE, ENGINE, "fcfs lpm",
     "requests are taken in their order, and have no priorities"},
    {"data-parallel-size dp dp-size", FOREIGN_VALUE, ENGINE, "1",
     "only `lockstep serve` runs several workers"},
    {"max-num-queued-reqs max-queued-requests", FOREIGN_VALUE, "max-waiting-seqs", NEVER,
     "use --max-waiting-seqs"},
    {"load-balance-method", FOREIGN_VALUE, "policy", "auto", "--policy chooses among workers"},
    {"service-discovery", FOREIGN_SWITCH, "service", OFF,
     "--service NAMESPACE/NAME follows a Service"},
    {"ssl-ca-certs ssl-cert-reqs", FOREIGN_VALUE, SERVER, "0",
     "client certificates are not checked; use --api-key, or a proxy in front"},
    {"allow-credentials", FOREIGN_SWITCH, SERVER, OFF, "web pages may send a key, but no cookies"},
    {"allowed-methods allowed-headers", FOREIGN_VALUE, SERVER, "[\"*\"]",
     "a page of --allowed-origins may send any method and header"},
    {"root-path fastapi-root-path middleware uds ssl-ciphers", FOREIGN_VALUE, SERVER, NEVER,
     "leave that to a proxy in front"},
    {"otlp-traces-endpoint", FOREIGN_VALUE, SERVER, NEVER,
     "Lockstep passes traceparent on, and records no spans"},

    /* Not supported */
    {"pipeline-parallel-size pp pp-size nnodes decode-context-parallel-size dcp",
     FOREIGN_VALUE, ENGINE, "1", one_machine},
    {"node-rank", FOREIGN_VALUE, ENGINE, "0", one_machine},
    {"dist-init-addr master-addr data-parallel-address", FOREIGN_VALUE, ENGINE, NEVER, one_machine},
    {"expert-parallel-size ep ep-size", FOREIGN_VALUE, ENGINE, "1", no_experts},
    {"enable-expert-parallel enable-dp-attention", FOREIGN_SWITCH, ENGINE, OFF, no_experts},
    {"moe-backend moe-runner-backend all2all-backend", FOREIGN_VALUE, ENGINE, "auto", no_experts},
    {"kv-cache-dtype", FOREIGN_VALUE, ENGINE, "auto", "the KV cache always has 16 bits"},
    {"cpu-offload-gb", FOREIGN_VALUE, ENGINE, "0 0.0",
     "the weights must fit the GPUs; raise --tensor-parallel-size"},
    {"kv-transfer-config disaggregation-mode", FOREIGN_VALUE, ENGINE, NEVER,
     "each worker does its own prefill, and keeps its own KV cache"},
    {"enable-sleep-mode enable-memory-saver", FOREIGN_SWITCH, ENGINE, OFF,
     "a worker holds its memory until it exits"},
    {"enable-lora", FOREIGN_SWITCH, ENGINE, OFF, no_adapters},
    {"lora-modules lora-paths", FOREIGN_VALUE, ENGINE, NEVER, no_adapters},
    {"max-loras max-lora-rank max-cpu-loras max-loras-per-batch", FOREIGN_VALUE, ENGINE, ANY,
     no_adapters},
    {"speculative-config speculative-algorithm speculative-model speculative-draft-model-path "
     "num-speculative-tokens", FOREIGN_VALUE, ENGINE, NEVER, no_speculation},
    {"task runner convert", FOREIGN_VALUE, ENGINE, "auto generate", generates},
    {"is-embedding", FOREIGN_SWITCH, ENGINE, OFF, generates},
    {"enable-multimodal", FOREIGN_SWITCH, ENGINE, OFF, text_only},
    {"skip-tokenizer-init return-tokens-as-token-ids", FOREIGN_SWITCH, ENGINE, OFF,
     "answers always hold text"},
    {"logits-processors tool-parser-plugin reasoning-parser-plugin tool-server",
     FOREIGN_VALUE, ENGINE, NEVER, "Lockstep has no plugins"},
};
/* clang-format on */

const struct option_foreign *option_foreign_find(struct str name)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (option_is_among(name, flags[i].names))
            return &flags[i];
    }
    return NULL;
}

bool option_foreign_is_unset(const struct option_foreign *flag, struct str value)
{
    return flag->kind == FOREIGN_SWITCH
               ? str_is(value, OFF) && strcmp(flag->harmless, OFF) == 0
               : value.length == 0 || option_is_among(value, "none null {} []");
}

bool option_foreign_is_harmless(const struct option_foreign *flag, struct str value)
{
    return strcmp(flag->harmless, ANY) == 0 || option_is_among(value, flag->harmless);
}
