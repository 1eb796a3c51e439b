/*
 * Every flag of vLLM and SGLang that is not one of our own options. A release test walks their
 * parsers, and fails on a flag that is missing here or has another form.
 */
#include "common/options/foreign.h"

/* The commands that run a model, and those that listen. */
#define ENGINE "tensor-parallel-size"
#define SERVER "max-body-size"

/* clang-format off */
#define SAME_AS(own, names) {FOREIGN_SYNONYM, own, NULL, NULL, names}
#define NO_EFFECT(kind, own, why, names) {FOREIGN_##kind, own, NULL, why, names}
#define ONLY(values, own, advice, names) {FOREIGN_VALUE, own, values, advice, names}
#define REFUSED(own, advice, names) {FOREIGN_REFUSED, own, NULL, advice, names}

static const char speed[] = "tuning for another engine, which changes no answer";
static const char transports[] = "Lockstep tries each transport between GPUs";
static const char experts[] = "--tensor-parallel-size splits the experts too";
static const char logs[] = "the log is set by --log-level and --access-log";
static const char metrics[] = "/metrics is always served, with a fixed set";
static const char text_only[] = "Lockstep reads only text";
static const char no_code[] = "Lockstep runs no Python: no plugins, and no model's own code";
static const char no_adapters[] = "Lockstep loads no adapters; merge one into its base model";
static const char one_machine[] = "a model runs on one machine, split only by "
                                  "--tensor-parallel-size";
static const char several_workers[] = "`lockstep serve --dp N` runs several workers, and so do a "
                                      "ModelServer's replicas; a router joins those of several "
                                      "machines";
static const char choose_gpus[] = "choose GPUs with CUDA_VISIBLE_DEVICES";
static const char own_tokenizer[] = "the tokenizer is always the model's tokenizer.json";
static const char thinking[] = "thinking is set by --reasoning-parser and "
                               "--default-chat-template-kwargs";
static const char in_order[] = "requests take turns, and one whose `priority` is lower goes first";
static const char must_fit[] = "the weights must fit the GPUs; raise --tensor-parallel-size";
static const char own_cache[] = "each worker does its own prefill, and keeps its KV cache on its "
                                "own devices";
static const char no_labels[] = "answers carry no label of your own but --served-model-name";
static const char no_speculation[] = "Lockstep does no speculative decoding";
static const char no_certificates[] = "client certificates are not checked; use --api-key, or a "
                                      "proxy in front";

const struct option_foreign option_foreign_flags[] = {
    /* Our options by other names, and the abbreviations that recipes use */
    {FOREIGN_ANTONYM, "enable-prefix-caching", .names = "disable-radix-cache"},
    SAME_AS("enforce-eager", "disable-decode-cuda-graph"),
    SAME_AS("gpu-memory-utilization", "device-memory-utilization mem-fraction mem-frac"),
    SAME_AS("tensor-parallel-size", "tensor-parallel"),
    SAME_AS("max-model-len", "context-len"),
    SAME_AS("max-waiting-seqs", "max-queued-requests"),
    SAME_AS("access-log", "log-requests enable-log-requests"),
    SAME_AS("disable-openapi", "disable-fastapi-docs"),
    SAME_AS("drain-timeout", "shutdown-timeout"),
    SAME_AS("worker", "worker-urls"),

    /* What is always so */
    NO_EFFECT(SWITCH, ENGINE, "always on",
        "enable-auto-tool-choice enable-chunked-prefill enable-mixed-chunk "
        "enable-reasoning enable-tokenizer-info-endpoint"),
    NO_EFFECT(SWITCH, SERVER, "always on", "enable-request-id-headers enable-ssl-refresh"),
    NO_EFFECT(VALUE, SERVER, "streams always get keep-alives", "sse-keep-alive-interval"),
    NO_EFFECT(VALUE, SERVER, "--policy chooses among workers", "load-balance-method"),
    NO_EFFECT(SWITCH, SERVER, "there are no such pages, only /openapi.json", "enable-offline-docs"),
    NO_EFFECT(SWITCH, ENGINE, no_code, "trust-remote-code"),
    NO_EFFECT(VALUE, ENGINE, no_code, "code-revision model-impl"),
    NO_EFFECT(VALUE, ENGINE, "--restart-after and --startup-timeout bound waits for progress",
        "watchdog-timeout soft-watchdog-timeout dist-timeout distributed-timeout-seconds "
        "cpu-distributed-timeout-seconds"),
    NO_EFFECT(SWITCH, ENGINE, transports,
        "disable-custom-all-reduce enable-p2p-check enable-nccl-nvls enable-symm-mem "
        "enable-torch-symm-mem enable-mscclpp pre-warm-nccl disable-nccl-for-dp-synchronization"),
    NO_EFFECT(VALUE, ENGINE, transports,
        "nccl-port master-port master-addr dist-init-addr nccl-init-addr data-parallel-rpc-port "
        "dpp data-parallel-backend dpb boundary-reduction flashinfer-allreduce-fusion-backend"),
    NO_EFFECT(SWITCH, ENGINE, experts,
        "enable-expert-parallel enable-ep-moe enable-ep-weight-filter"),
    NO_EFFECT(NUMBERS, ENGINE, experts, "ep"), /* a switch in vLLM, and a size in SGLang */
    NO_EFFECT(VALUE, ENGINE, experts,
        "ep-size expert-parallel-size expert-placement-strategy moe-dense-tp-size all2all-backend "
        "moe-a2a-backend deepep-mode"),

    /* Another engine's kernels, graphs, scheduler, caches and loader */
    NO_EFFECT(SWITCH, ENGINE, speed,
        "o0 o1 o2 o3 enable-torch-compile disable-prefill-cuda-graph disable-cuda-graph-padding "
        "disable-piecewise-cuda-graph enable-cudagraph-gc enable-flashinfer-autotune "
        "disable-flashinfer-autotune disable-cascade-attn enable-lean-attention "
        "flashinfer-mla-disable-ragged triton-attention-reduce-in-fp32 enable-fused-qk-norm-rope "
        "enable-fused-moe-sum-all-reduce enable-flashinfer-allreduce-fusion "
        "enforce-disable-flashinfer-allreduce-fusion enable-aiter-allreduce-fusion "
        "enable-rocm-allreduce-fusion disable-aiter-allreduce-fusion-in-prefill "
        "disable-aiter-allreduce-fusion-in-decode disable-shared-experts-fusion "
        "enforce-shared-experts-fusion disable-flashinfer-cutlass-moe-fp4-allgather "
        "enable-batch-sharded-sampling use-fp64-gumbel enable-flash-late-interaction "
        "enable-tf32-matmul enable-piecewise-cuda-graph worker-use-ray "
        "async-scheduling disable-overlap disable-overlap-schedule disable-async-output-proc "
        "multi-step-stream-outputs enable-dbo enable-two-batch-overlap enable-single-batch-overlap "
        "enable-dynamic-chunking long-prefill-token-threshold-adaptive scheduler-reserve-full-isl "
        "use-v2-block-manager disable-hybrid-kv-cache-manager disable-hybrid-swa-memory "
        "disable-chunked-prefix-cache enable-page-major-kv-layout enable-unified-memory "
        "prefill-only-disable-kv-cache strip-thinking-cache enable-mamba-shared-prefix-checkpoint "
        "enable-cumem-allocator enable-shm-tensor-arena disable-outlines-disk-cache "
        "disable-frontend-multiprocessing enable-http-worker-reuseport "
        "enable-tokenizer-batch-encode disable-tokenizer-batch-decode "
        "enable-dynamic-batch-tokenizer skip-server-warmup sleep-on-idle use-ray numa-bind "
        "use-tqdm-on-load weight-loader-disable-mmap weight-loader-prefetch-checkpoints "
        "weight-loader-drop-cache-after-load allow-deprecated-quantization "
        "fail-on-environ-validation"),
    NO_EFFECT(VALUE, ENGINE, speed,
        "o optimization-level performance-mode compilation-config cc kernel-config ir-op-priority "
        "attention-config ac attention-backend prefill-attention-backend decode-attention-backend "
        "sampling-backend linear-backend moe-backend moe-runner-backend fp8-gemm-backend "
        "fp4-gemm-backend bf16-gemm-backend mamba-backend mamba-ssu-algorithm gdn-prefill-backend "
        "kda-prefill-backend kda-decode-backend linear-attn-backend linear-attn-decode-backend "
        "linear-attn-prefill-backend linear-attn-verify-backend sparse-indexer-topk-backend "
        "triton-attention-num-kv-splits triton-attention-split-tile-size torch-compile-max-bs "
        "max-cudagraph-capture-size max-seq-len-to-capture cuda-graph-config cuda-graph-max-bs "
        "cuda-graph-max-bs-decode cuda-graph-max-bs-prefill cuda-graph-backend-decode "
        "cuda-graph-backend-prefill cuda-graph-max-seq-len-prefill cuda-graph-prefill-max-context "
        "context-bucket "
        "num-scheduler-steps num-continuous-decode-steps stream-interval batch-notify-size "
        "schedule-conservativeness scheduler-recv-interval preemption-mode watermark "
        "max-prefill-tokens max-num-scheduled-tokens prefill-max-requests max-num-partial-prefills "
        "max-long-partial-prefills long-prefill-token-threshold prefill-schedule-interval "
        "prefill-decode-interval prefill-decode-interval-min-bs min-free-slots-delay "
        "shortest-prefill-aging-factor ubatch-size dbo-decode-token-threshold "
        "dbo-prefill-token-threshold tbo-token-distribution-threshold dp-sync-interval "
        "block-size page-size swap-space swa-full-tokens-ratio swa-prefix-tails prefix-match-unit "
        "prefix-caching-hash-algo prefix-cache-retention-interval radix-eviction-policy "
        "radix-eviction-policy-config hybrid-cache-checkpoints-level mamba-block-size "
        "mamba-cache-mode max-mamba-cache-size mamba-full-memory-ratio mamba-radix-cache-strategy "
        "mamba-scheduler-strategy mamba-track-interval mamba-max-states-per-path "
        "api-server-count asc renderer-num-workers tokenizer-worker-num detokenizer-worker-num "
        "tokenizer-pool-size tokenizer-backend dynamic-batch-tokenizer-batch-size "
        "dynamic-batch-tokenizer-batch-timeout gc-freeze-on-idle-secs warmups "
        "max-parallel-loading-workers model-loader-extra-config pt-load-map-location "
        "safetensors-load-strategy safetensors-prefetch-num-threads "
        "safetensors-prefetch-block-size weight-loader-prefetch-num-threads "
        "startup-weight-load-mode"),
    NO_EFFECT(NUMBERS, ENGINE, speed,
        "cudagraph-capture-sizes cuda-graph-sizes cuda-graph-bs cuda-graph-bs-decode "
        "cuda-graph-bs-prefill gc-threshold numa-node numa-bind-nodes"),
    NO_EFFECT(WORDS, ENGINE, speed, "numa-bind-cpus flashinfer-autotune-skip-ops"),
    NO_EFFECT(WORDS, ENGINE, "only the files that a model needs are fetched", "ignore-patterns"),

    /* Settings of what is absent. The flags that would turn it on are refused below. */
    NO_EFFECT(SWITCH, ENGINE, text_only,
        "language-model-only disable-multimodal disable-chunked-mm-input skip-mm-profiling "
        "disable-mm-preprocessor-cache interleave-mm-strings mm-device-do-normalize "
        "mm-enable-dp-encoder enable-broadcast-mm-inputs-process enable-prefix-mm-cache "
        "disable-fast-image-processor allow-local-media-files allow-private-media-hosts "
        "trust-request-mm-kwargs trust-mm-content-hashes"),
    NO_EFFECT(VALUE, ENGINE, text_only,
        "limit-mm-per-prompt limit-mm-data-per-request mm-processor-kwargs mm-process-config "
        "mm-processor-cache-gb mm-processor-cache-type mm-processor-device mm-processor-worker-num "
        "mm-io-worker-num mm-preprocess-cache-size-mb mm-shm-cache-max-object-size-mb "
        "mm-hasher-algorithm mm-encoder-tp-mode mm-encoder-attn-backend mm-attention-backend "
        "mm-tensor-ipc mm-ipc-gpu-memory-gb mm-feature-transport image-processor-backend "
        "video-pruning-rate video-pruning-method media-io-kwargs media-url-timeout "
        "media-url-max-file-size-mb allowed-local-media-path"),
    NO_EFFECT(WORDS, ENGINE, text_only, "allowed-media-domains allowed-local-media-paths"),
    NO_EFFECT(VALUE, ENGINE, "no adapter is loaded",
        "max-loras max-lora-rank max-cpu-loras max-loras-per-batch max-device-loras "
        "max-host-loras max-loaded-loras lora-dtype lora-backend"),

    /* Logs and metrics */
    NO_EFFECT(SWITCH, SERVER, logs,
        "disable-log-requests disable-log-stats disable-uvicorn-access-log show-time-cost "
        "enable-log-deltas log-error-stack aggregate-engine-logging log-schedule-decisions "
        "enable-logging-iteration-details enable-request-time-stats-logging jit-monitor-verbose"),
    NO_EFFECT(VALUE, SERVER, logs,
        "log-level-http uvicorn-log-level log-requests-level log-requests-format max-log-len "
        "decode-log-interval disable-access-log-for-endpoints gc-warning-threshold-secs "
        "jit-monitor-mode"),
    NO_EFFECT(WORDS, SERVER, logs, "uvicorn-access-log-exclude-prefixes"),
    NO_EFFECT(SWITCH, SERVER, metrics,
        "enable-metrics enable-metrics-for-all-schedulers enable-mfu-metrics kv-cache-metrics "
        "cudagraph-metrics collect-tokens-histogram enable-server-load-tracking"),
    NO_EFFECT(VALUE, SERVER, metrics,
        "kv-cache-metrics-sample custom-histogram-buckets show-hidden-metrics-for-version "
        "load-snapshot-publish-interval"),
    NO_EFFECT(WORDS, SERVER, metrics,
        "bucket-time-to-first-token bucket-inter-token-latency bucket-e2e-request-latency "
        "prompt-tokens-buckets generation-tokens-buckets"),
    REFUSED(SERVER, "the log goes to standard error, and never holds a prompt or an answer",
        "enable-log-outputs logging-config log-config-file log-requests-target crash-dump-folder"),
    REFUSED(SERVER, "scrape /metrics, and add labels there",
        "extra-metric-labels tokenizer-metrics-* export-metrics-to-file* *forward-pass-metrics* "
        "enable-per-request-metrics load-publish-endpoint kv-events-config"),
    REFUSED(SERVER, "Lockstep passes traceparent on, and records no spans",
        "enable-trace trace-modules otlp-* collect-detailed-traces"),
    REFUSED(ENGINE, "it debugs another engine; `lockstep bench latency` times this one",
        "profiler-config enable-profile-cuda-graph enable-layerwise-nvtx-* ray-workers-use-nsight "
        "debug-* enable-torch-compile-debug-mode msprobe-dump-config kv-canary* "
        "enable-trace-replay"),

    /* The server and its security */
    ONLY("0", SERVER, no_certificates, "ssl-cert-reqs"),
    REFUSED(SERVER, no_certificates, "ssl-ca-certs"),
    REFUSED(SERVER, "give --ssl-keyfile a key that is not encrypted", "ssl-keyfile-password"),
    REFUSED(SERVER, "there are no routes for management; --api-key guards the API",
        "admin-api-key"),
    REFUSED(SERVER, "web pages may send a key, but no cookies", "allow-credentials"),
    ONLY("[\"*\"]", SERVER, "a page of --allowed-origins may send any method and header",
        "allowed-methods allowed-headers"),
    REFUSED(SERVER, "leave that to a proxy in front",
        "root-path fastapi-root-path middleware uds ssl-ciphers h11-* enable-http2 http2-*"),
    REFUSED(SERVER, "Lockstep serves only HTTP", "grpc grpc-* sidecar sidecar-args"),
    REFUSED("service", "--service NAMESPACE/NAME follows a Service", "service-discovery"),

    /* The model and its files */
    {FOREIGN_COPY, "model", NULL, own_tokenizer, "tokenizer tokenizer-path"},
    {FOREIGN_COPY, "revision", NULL, own_tokenizer, "tokenizer-revision"},
    ONLY("auto hf fast slow", ENGINE, own_tokenizer, "tokenizer-mode"),
    ONLY("auto hf", ENGINE, "a model is always read from its config.json",
        "config-format model-config-parser"),
    REFUSED(ENGINE, "edit config.json in a copy of the model's folder",
        "hf-config-path disable-sliding-window"),
    REFUSED(ENGINE, "give it as rope_theta in --hf-overrides", "rope-theta"),
    REFUSED(ENGINE, "give the template to --chat-template",
        "hf-chat-template-name completion-template trust-request-chat-template"),
    REFUSED(ENGINE, "use a quantised checkpoint, or --quantization",
        "quantization-config quantization-param-path quantize-and-serve modelopt-* torchao-config "
        "rl-quant-profile"),
    REFUSED(ENGINE, "weights are read once, from a folder or the hub, and left as they are",
        "weight-transfer-config weight-cache-* remote-instance-* modelexpress-config checkpoint-* "
        "engine-info-bootstrap-port model-checksum decrypted-* delete-ckpt-after-loading"),
    ONLY("auto", ENGINE, no_code, "worker-cls"),
    REFUSED(ENGINE, no_code,
        "*-plugin *-cls logits-processors enable-custom-logit-processor custom-weight-loader "
        "forward-hooks model-class-overrides radix-cache-backend additional-config tool-server"),
    REFUSED(ENGINE, "each pair is scored by itself", "enable-mis"),
    REFUSED(ENGINE, text_only,
        "enable-multimodal enable-prompt-embeds enable-mm-* mm-global-cache-backend mm-encoder-* "
        "enable-token-space-processor enable-precise-embedding-interpolation asr-* "
        "encoder-* language-only enable-adaptive-dispatch-to-encoder"),
    REFUSED(ENGINE, "it is for a model or a device that Lockstep does not run",
        "dsa-* enable-dsa-* dsv4-* enable-deepseek-* *indexer* *hisparse* hierarchical-sparse-* "
        "*engram* ple-* uocr-* inkling2-* cohere-* dllm-* diffusion-config dc c128-page-size "
        "*swa-bounded-replay enable-scattered-sconv enable-flashmla-* *monokernel* *megakernel "
        "training-free-loop mlx-* moe-ascend-* fuseep-mode"),

    /* What answers hold */
    REFUSED(ENGINE, "use --override-generation-config", "preferred-sampling-params"),
    ONLY("0", ENGINE, "only `lockstep serve` has a seed; give `seed` in each request",
        "seed random-seed"),
    ONLY("auto string", ENGINE, "a message's parts are joined into one text",
        "chat-template-content-format"),
    ONLY("assistant", ENGINE, "an answer's role is always assistant", "response-role"),
    ONLY("20", ENGINE, "a request may ask for up to 20", "max-logprobs"),
    ONLY("raw_logprobs", ENGINE,
        "log-probabilities are the model's own, before any sampling settings", "logprobs-mode"),
    ONLY("auto", ENGINE, "mark a tool as `strict` in the request", "tool-strict-level"),
    {FOREIGN_SWITCH, ENGINE, "true", "with tool_choice none, the model is never shown the tools",
        "exclude-tools-when-tool-choice-none"},
    ONLY("auto xgrammar outlines guidance llguidance lm-format-enforcer", ENGINE,
        "structured output is always on",
        "guided-decoding-backend grammar-backend structured-outputs-config.backend"),
    REFUSED(ENGINE, "leave it out: structured output is always on, and has no settings",
        "structured-outputs-config constrained-json-* guided-decoding-*"),
    ONLY("auto", ENGINE, thinking, "anthropic-disabled-thinking-effort"),
    REFUSED(ENGINE, thinking, "reasoning-config enable-strict-thinking"),
    REFUSED(ENGINE, "a request asks for usage with stream_options.include_usage",
        "enable-force-include-usage stream-response-default-include-usage"),
    REFUSED(ENGINE, "a request asks for that with truncate_prompt_tokens", "allow-auto-truncate"),
    REFUSED(ENGINE, "a request asks for ids with return_token_ids or return_tokens_as_token_ids",
        "return-tokens-as-token-ids return-input-ids return-output-ids skip-tokenizer-init "
        "tokens-only"),
    REFUSED(ENGINE, "answers hold none of the model's inner state",
        "enable-return-* return-*hidden-state* return-sampling-mask sampling-mask-max-tokens "
        "aux-output-config"),
    ONLY("full default", ENGINE, no_labels, "fingerprint-mode weight-version"),
    REFUSED(ENGINE, no_labels, "fingerprint-value enable-prefill-weight-versions"),
    REFUSED(ENGINE, "Lockstep does not watermark text", "enable-watermark watermark-*"),
    REFUSED(ENGINE, "a server keeps no conversations or files; send the whole input each time",
        "enable-response-store enable-streaming-session enable-session-radix-cache "
        "file-storage-path"),
    REFUSED(ENGINE, "it is for routes that Lockstep does not serve",
        "incremental-streaming-output enable-scale-out"),

    /* Arithmetic */
    ONLY("auto float16 bfloat16 bf16", ENGINE, "the KV cache always has 16 bits", "kv-cache-dtype"),
    ONLY("auto float32", ENGINE, "recurrent states are always float32",
        "mamba-cache-dtype mamba-ssm-cache-dtype mamba-ssm-dtype"),
    REFUSED(ENGINE, "leave it out: only --dtype and --quantization change the arithmetic",
        "calculate-kv-scales kv-cache-dtype-skip-layers prefill-kv-cache-dequant-dtype "
        "kv-sharing-fast-prefill enable-fp32-lm-head enable-quant-communications *int8-mamba* "
        "enable-mamba-cache-stochastic-rounding mamba-cache-philox-rounds *replayssm* *megamoe* "
        "flashinfer-mxfp4-moe-precision flashinfer-a2a-dispatch-type"),
    REFUSED(ENGINE, "a CPU's answers never depend on the batch, and a GPU has no such mode",
        "enable-deterministic-inference rl-on-policy-target"),

    /* Memory and scheduling */
    REFUSED(ENGINE, "use --kv-cache-size, which is in bytes",
        "max-total-tokens num-gpu-blocks-override"),
    REFUSED(ENGINE, "use --max-num-seqs and --max-waiting-seqs",
        "max-num-queued-reqs max-num-queued-tokens max-num-active-seqs max-running-requests-cap"),
    ONLY("fcfs priority lpm length", ENGINE, in_order,
        "scheduling-policy schedule-policy retraction-policy"),
    REFUSED(ENGINE, in_order, "*priority* *uniboost* *prefill-delayer*"),
    ONLY("0 0.0", ENGINE, must_fit, "cpu-offload-gb"),
    REFUSED(ENGINE, must_fit, "cpu-offload-params offload-* *paged-experts* kt-*"),
    REFUSED(ENGINE, own_cache,
        "kv-transfer-config kv-offloading-* ec-* disaggregation-* enable-pd-role-switch "
        "num-reserved-decode-tokens optimistic-prefill-attempts enable-hierarchical-cache "
        "*hicache* *lmcache* *flexkv* *linker* mooncake-ib-device"),
    REFUSED(ENGINE, "a worker holds its memory until it exits",
        "enable-sleep-mode sleep-mode-* sleep-preserve-* enable-memory-saver *weights-cpu-backup "
        "enable-nccl-comm-suspend"),
    REFUSED(ENGINE, "leave it out: a worker keeps no graphs between runs",
        "cuda-graph-persistence*"),
    REFUSED(ENGINE, no_speculation,
        "speculative-* sc spec-* num-speculative-tokens decoupled-spec-* enable-multi-layer-eagle "
        "per-request-spec-decode-metrics"),
    REFUSED(ENGINE, no_adapters, "enable-lora lora-modules lora-paths *lora*"),

    /* Devices and machines */
    ONLY("0", ENGINE, choose_gpus, "base-gpu-id"),
    ONLY("1", ENGINE, choose_gpus, "gpu-id-step"),
    REFUSED(ENGINE, choose_gpus, "device-ids"),
    ONLY("1", ENGINE, one_machine,
        "pipeline-parallel-size pp pp-size nnodes n decode-context-parallel-size dcp dcp-size "
        "prefill-context-parallel-size pcp attention-context-parallel-size attn-cp-size "
        "attention-data-parallel-size attn-dp-size moe-data-parallel-size moe-dp-size dwdp-size "
        "lm-head-vp-size"),
    ONLY("0", ENGINE, one_machine, "node-rank r"),
    ONLY("mp ray uni", ENGINE, "a worker starts its own ranks", "distributed-executor-backend"),
    ONLY("1", ENGINE, several_workers, "data-parallel-size dp dp-size"),
    REFUSED(ENGINE, several_workers,
        "headless data-parallel-* dpn dpr dpl dpa dph dpe dpm dp-supervisor-* gated-launch-port"),
    REFUSED(ENGINE, one_machine,
        "enable-dp-attention* enable-dp-lm-head pp-* dcp-* cp-* enable-prefill-cp enable-cp-* "
        "enable-kv-cache-sharding *dwdp-size *attn-tp* enable-tp-lm-head-all-to-all enable-hc-sp "
        "*layernorm-sp* shared-experts-tp-size"),
    REFUSED(ENGINE, "experts stay where --tensor-parallel-size puts them",
        "*eplb* *elastic-e* max-ep-size ep-* deepep-* expert-* init-expert-location "
        "enable-waterfill"),
    REFUSED(ENGINE, "leave it out: ranks that fail are always replaced",
        "enable-fault-tolerance fault-tolerance-config"),
    {0},
};
/* clang-format on */
