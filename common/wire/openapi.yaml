# What routers and workers serve as /openapi.json. tests/e2e/test_openapi.py holds them to it.
#
# A request's property whose description begins with "No effect" must change no answer, and every
# other one must be read. An answer may hold only the properties that are listed here.
openapi: 3.1.0
info:
  title: Lockstep
  version: 0.1.0
  summary: LLM inference whose answers survive the loss of a worker
  description: >-
    Routers and workers serve these routes. In a request, `null` means absent and unknown fields
    are ignored. A parameter of OpenAI, vLLM or SGLang that Lockstep cannot honour gets a 400 that
    names it. The schema of a `text/event-stream` is that of each event's `data`. A router in front
    of another engine passes that engine's parameters and answers on, so those may differ.
security:
  - bearer: []
  - apiKey: []
  - {}
tags:
  - name: Generation
  - name: Retrieval
  - name: Tokens
  - name: Models
  - name: Operation

paths:
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: Answer a conversation, in OpenAI's chat API
      tags: [Generation]
      parameters: &resumable
        - $ref: '#/components/parameters/Resumable'
        - $ref: '#/components/parameters/LastEventId'
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/ChatRequest'}}
      responses:
        '200':
          description: The answer. A stream ends with `[DONE]`, or with an error.
          content:
            application/json: {schema: {$ref: '#/components/schemas/ChatCompletion'}}
            text/event-stream:
              schema:
                oneOf:
                  - $ref: '#/components/schemas/ChatChunk'
                  - $ref: '#/components/schemas/Error'
                  - const: '[DONE]'
        default: &error {$ref: '#/components/responses/Error'}
  /v1/completions:
    post:
      operationId: createCompletion
      summary: Continue texts, or score them
      tags: [Generation]
      parameters: *resumable
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/CompletionRequest'}}
      responses:
        '200':
          description: The answer. A stream ends with `[DONE]`, or with an error.
          content:
            application/json: {schema: {$ref: '#/components/schemas/Completion'}}
            text/event-stream:
              schema:
                oneOf:
                  - $ref: '#/components/schemas/Completion'
                  - $ref: '#/components/schemas/Error'
                  - const: '[DONE]'
        default: *error
  /v1/responses:
    post:
      operationId: createResponse
      summary: Answer a conversation, in OpenAI's Responses API
      description: Nothing is stored, so each request holds the whole conversation.
      tags: [Generation]
      parameters: *resumable
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/ResponseRequest'}}
      responses:
        '200':
          description: >-
            The answer. A stream ends with `response.completed`, `response.incomplete` or
            `response.failed`.
          content:
            application/json: {schema: {$ref: '#/components/schemas/Response'}}
            text/event-stream: {schema: {$ref: '#/components/schemas/ResponseEvent'}}
        default: *error
  /v1/responses/input_tokens:
    post:
      operationId: countResponseTokens
      summary: Count the tokens of a request for a response
      tags: [Tokens]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/ResponseInput'}}
      responses:
        '200':
          description: The exact count
          content:
            application/json:
              schema:
                type: object
                required: [object, input_tokens]
                properties:
                  object: {const: response.input_tokens}
                  input_tokens: &count {type: integer, minimum: 0}
        default: *error
  /v1/messages:
    post:
      operationId: createMessage
      summary: Answer a conversation, in Anthropic's Messages API
      tags: [Generation]
      parameters: *resumable
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/MessageRequest'}}
      responses:
        '200':
          description: The answer. A stream ends with `message_stop` or `error`.
          content:
            application/json: {schema: {$ref: '#/components/schemas/Message'}}
            text/event-stream: {schema: {$ref: '#/components/schemas/MessageEvent'}}
        default: {$ref: '#/components/responses/MessageError'}
  /v1/messages/count_tokens:
    post:
      operationId: countMessageTokens
      summary: Count the tokens of a request for a message
      tags: [Tokens]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/MessageInput'}}
      responses:
        '200':
          description: The exact count
          content:
            application/json:
              schema:
                type: object
                required: [input_tokens]
                properties:
                  input_tokens: *count
        default: {$ref: '#/components/responses/MessageError'}

  /v1/embeddings:
    post:
      operationId: createEmbeddings
      summary: Embed texts
      tags: [Retrieval]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/EmbeddingRequest'}}
      responses:
        '200':
          description: A vector for each input
          content:
            application/json: {schema: {$ref: '#/components/schemas/Embeddings'}}
        default: *error
  /v1/rerank:
    post:
      operationId: rerank
      summary: Order documents by their relevance to a query
      tags: [Retrieval]
      requestBody: &rerank_request
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/RerankRequest'}}
      responses: &rerank_responses
        '200':
          description: The best first. A request with `texts` gets a bare list.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: '#/components/schemas/Ranking'
                  - $ref: '#/components/schemas/BareRanking'
        default: *error
  /rerank: &rerank_alias
    post:
      summary: Another name for /v1/rerank
      tags: [Retrieval]
      requestBody: *rerank_request
      responses: *rerank_responses
  /v2/rerank: *rerank_alias
  /v1/reranking: *rerank_alias
  /reranking: *rerank_alias
  /v1/score:
    post:
      operationId: score
      summary: Score pairs of texts
      tags: [Retrieval]
      requestBody: &score_request
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/ScoreRequest'}}
      responses: &score_responses
        '200':
          description: A score for each pair, in their order
          content:
            application/json: {schema: {$ref: '#/components/schemas/Scores'}}
        default: *error
  /score:
    post:
      summary: Another name for /v1/score
      tags: [Retrieval]
      requestBody: *score_request
      responses: *score_responses

  /tokenize:
    post:
      operationId: tokenize
      summary: Turn a text or a conversation into token ids
      tags: [Tokens]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/TokenizeRequest'}}
      responses:
        '200':
          description: The tokens
          content:
            application/json:
              schema:
                type: object
                required: [count, max_model_len, tokens]
                properties:
                  count: *count
                  max_model_len: *count
                  tokens: &token_ids {type: array, items: {type: integer}}
                  token_strs: &strings {type: array, items: {type: string}}
        default: *error
  /detokenize:
    post:
      operationId: detokenize
      summary: Turn token ids into text
      tags: [Tokens]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tokens]
              properties:
                model: &model {type: string, description: A served name. Another is a 404.}
                tokens: *token_ids
      responses:
        '200':
          description: The text, with its special tokens
          content:
            application/json:
              schema:
                type: object
                required: [prompt]
                properties:
                  prompt: &string {type: string}
        default: *error
  /tokenizer_info:
    get:
      operationId: getTokenizerInfo
      summary: Show the special tokens and the chat template
      tags: [Tokens]
      responses:
        '200':
          description: What the tokenizer lacks is null.
          content:
            application/json:
              schema:
                type: object
                required: [model_max_length, eos_token, chat_template]
                properties:
                  model_max_length: *count
                  bos_token: &maybe_string {type: [string, 'null']}
                  eos_token: *maybe_string
                  unk_token: *maybe_string
                  sep_token: *maybe_string
                  pad_token: *maybe_string
                  cls_token: *maybe_string
                  mask_token: *maybe_string
                  chat_template: *maybe_string
        default: *error

  /v1/models:
    get:
      operationId: listModels
      summary: List the served names
      tags: [Models]
      parameters:
        - $ref: '#/components/parameters/AnthropicVersion'
      responses:
        '200':
          description: At a router, the models of all its workers
          content:
            application/json: {schema: {$ref: '#/components/schemas/ModelList'}}
        default: {$ref: '#/components/responses/EitherError'}
  /v1/models/{name}:
    get:
      operationId: getModel
      summary: Show one model
      tags: [Models]
      parameters:
        - {name: name, in: path, required: true, schema: *string}
        - $ref: '#/components/parameters/AnthropicVersion'
      responses:
        '200':
          description: The model
          content:
            application/json: {schema: {$ref: '#/components/schemas/Model'}}
        default: {$ref: '#/components/responses/EitherError'}

  /version:
    get:
      operationId: getVersion
      summary: Show Lockstep's version
      tags: [Operation]
      responses:
        '200':
          description: The version
          content:
            application/json:
              schema:
                type: object
                required: [version]
                properties:
                  version: *string
        default: *error
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: Show this document
      tags: [Operation]
      responses:
        '200':
          description: This document
          content:
            application/json: {schema: &object {type: object}}
        default: *error
  /status:
    get:
      operationId: getStatus
      summary: Show state, load, ranks and incidents
      tags: [Operation]
      responses:
        '200':
          description: A worker's status, or a router's
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: '#/components/schemas/WorkerStatus'
                  - $ref: '#/components/schemas/RouterStatus'
        default: *error
  /livez:
    get:
      operationId: getLiveness
      summary: Say whether the process can answer
      tags: [Operation]
      security: []
      responses:
        '200': {$ref: '#/components/responses/Probe'}
        '503': {$ref: '#/components/responses/Probe'}
  /readyz:
    get:
      operationId: getReadiness
      summary: Say whether a request would be served now
      tags: [Operation]
      security: []
      responses: &readiness
        '200': {$ref: '#/components/responses/Probe'}
        '503': {$ref: '#/components/responses/Probe'}
  /health:
    get:
      summary: Another name for /readyz
      tags: [Operation]
      security: []
      responses: *readiness
  /metrics:
    get:
      operationId: getMetrics
      summary: Show the metrics
      tags: [Operation]
      security: []
      responses:
        '200':
          description: In Prometheus's text format
          content:
            text/plain: {schema: *string}
  /:
    get:
      operationId: getStatusPage
      summary: Show the status page. Only a router has one.
      tags: [Operation]
      security: []
      responses:
        '200':
          description: A page that reads /status
          content:
            text/html: {schema: *string}
        default: *error

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: Needed if the server has an API key}
    apiKey: {type: apiKey, in: header, name: x-api-key, description: The same key}

  parameters:
    Resumable:
      name: X-Resumable
      in: header
      description: At a router, gives each event of a stream an `id`
      schema: {const: '1'}
    LastEventId:
      name: Last-Event-ID
      in: header
      description: At a router, continues a resumable stream after this event. Send the same body.
      schema: *string
    AnthropicVersion:
      name: anthropic-version
      in: header
      description: Asks for the members and the errors of Anthropic's API
      schema: *string

  responses:
    Error:
      description: >-
        400 for a bad request, 401 for a wrong key, 404 for an unknown model, 413 for too large a
        body, 422 for a request that crashes workers, 429 under overload, and 5xx if no worker
        could answer
      content:
        application/json: {schema: {$ref: '#/components/schemas/Error'}}
    MessageError:
      description: The same statuses as on other routes, in the shape of Anthropic's API
      content:
        application/json: {schema: {$ref: '#/components/schemas/MessageError'}}
    EitherError:
      description: In the shape of the client's API
      content:
        application/json:
          schema:
            oneOf:
              - $ref: '#/components/schemas/Error'
              - $ref: '#/components/schemas/MessageError'
    Probe:
      description: The status is the answer.
      content:
        application/json:
          schema:
            type: object
            properties:
              state: *string
              live: {const: true}

  schemas:
    # What several requests share

    Sampling:
      type: object
      description: Where the model's generation_config.json sets one of these, that is its default.
      properties:
        stream: &boolean {type: boolean}
        seed: {type: integer, description: 64 bits}
        temperature: {type: number, minimum: 0, maximum: 100}
        top_k: {type: integer, minimum: -1, description: 0 and -1 keep every token.}
        top_p: {type: number, minimum: 0, maximum: 1}
        min_p: {type: number, minimum: 0, maximum: 1}
        presence_penalty: {type: number, minimum: -2, maximum: 2}
        frequency_penalty: {type: number, minimum: -2, maximum: 2}
        repetition_penalty: {type: number, minimum: 0.01, maximum: 100}
        logit_bias:
          type: object
          description: By token id
          maxProperties: 1024
          additionalProperties: {type: number, minimum: -100, maximum: 100}
        ignore_eos: *boolean
        stop_token_ids: {type: array, items: {type: integer}, maxItems: 64}
        priority: &priority {type: integer, default: 0, description: Lower goes first.}
        cache_salt: &cache_salt
          type: string
          description: Only requests with the same key and salt share a cached prefix.
    Stops:
      type: [string, array]
      description: Strings that end the answer, of at most 1,024 bytes each
      items: *string
      maxItems: 64
    JsonSchema:
      type: [object, string]
      description: A JSON Schema, or its text. A keyword that token masks cannot enforce is a 400.
    ReasoningEffort:
      enum: [none, minimal, low, medium, high, xhigh, max]
      description: Given to the chat template
    ResponseFormat:
      type: object
      required: [type]
      properties:
        type: {enum: [text, json_object, json_schema]}
        schema: {$ref: '#/components/schemas/JsonSchema'}
        json_schema:
          type: object
          properties:
            schema: {$ref: '#/components/schemas/JsonSchema'}
            name: &label {type: string, description: No effect}
            strict: &always_strict
              type: boolean
              description: No effect, since a format is always enforced
    StructuredOutputs:
      type: object
      description: vLLM's formats. A request may have one format in all.
      properties:
        json: {$ref: '#/components/schemas/JsonSchema'}
        json_object: *boolean
        choice: &choices {type: array, items: *string, maxItems: 1024}
        regex: &regex {type: string, description: A regular expression that the answer matches}
        grammar: &grammar {type: string, description: An EBNF or Lark grammar of the answer}

    # Chat and text completions

    CompletionOptions:
      allOf:
        - $ref: '#/components/schemas/Sampling'
      properties:
        min_tokens: *count
        n: {type: integer, minimum: 1, maximum: 1024, description: Choices for each prompt}
        best_of: {type: integer, minimum: 1, description: At most `n`}
        stop: {$ref: '#/components/schemas/Stops'}
        include_stop_str_in_output: *boolean
        no_stop_trim: {type: boolean, description: SGLang's name for `include_stop_str_in_output`}
        skip_special_tokens: {type: boolean, default: true}
        stream_options:
          type: object
          properties:
            include_usage: *boolean
            continuous_usage_stats: {type: boolean, description: Puts usage in every chunk}
            include_obfuscation: &hint {type: boolean, description: No effect}
        response_format: {$ref: '#/components/schemas/ResponseFormat'}
        structured_outputs: {$ref: '#/components/schemas/StructuredOutputs'}
        guided_json: {$ref: '#/components/schemas/JsonSchema'}
        guided_choice: *choices
        guided_regex: *regex
        guided_grammar: *grammar
        json_schema: {$ref: '#/components/schemas/JsonSchema'}
        regex: *regex
        ebnf: *grammar
        return_token_ids: *boolean
        return_tokens_as_token_ids:
          type: boolean
          description: Log-probabilities name tokens `token_id:N`.
        prompt_logprobs:
          type: integer
          minimum: 0
          maximum: 20
          description: Scores the prompt, with so many alternatives. It cannot be streamed.
        allowed_token_ids: *token_ids
        bad_words: *strings
        truncate_prompt_tokens:
          type: integer
          minimum: -1
          description: Keeps so many tokens of a longer prompt, or with -1 as many as fit
        truncation_side: &side {enum: [left, right], description: The side that is cut}
        request_id: &id {type: string, maxLength: 256, description: Goes into the answer's `id`}
        rid: *id
        user: *label
        safety_identifier: *label
        prompt_cache_key: *label
        service_tier: *label
        verbosity: *label
        store: *hint
        metadata: &labels {type: object, description: No effect}
        prediction: *labels
    Conversation:
      type: object
      properties:
        model: *model
        messages: {type: array, minItems: 1, items: {$ref: '#/components/schemas/ChatMessage'}}
        tools: {type: array, maxItems: 512, items: {$ref: '#/components/schemas/ChatTool'}}
        tool_choice:
          oneOf:
            - &tool_mode {enum: [none, auto, required]}
            - $ref: '#/components/schemas/ChatToolName'
            - type: object
              required: [type, allowed_tools]
              properties:
                type: {const: allowed_tools}
                allowed_tools:
                  type: object
                  required: [mode, tools]
                  properties:
                    mode: {enum: [auto, required]}
                    tools: {type: array, items: {$ref: '#/components/schemas/ChatToolName'}}
        parallel_tool_calls: {type: boolean, default: true}
        reasoning_effort: {$ref: '#/components/schemas/ReasoningEffort'}
        chat_template_kwargs: &variables {type: object, description: Given to the chat template}
        documents: {type: array, description: Given to the chat template}
        add_generation_prompt: *boolean
        continue_final_message: *boolean
        add_special_tokens: *boolean
    ChatMessage:
      type: object
      description: The chat template also gets any other members.
      required: [role]
      properties:
        role: {type: string, examples: [system, developer, user, assistant, tool]}
        content:
          type: [string, array]
          description: An image, audio or a file is a 400.
          items:
            type: [object, string]
            properties:
              type: {type: string, examples: [text]}
              text: *string
        name: *string
        reasoning_content: *string
        tool_call_id: *string
        tool_calls: {type: array, items: {$ref: '#/components/schemas/ChatToolCall'}}
    ChatTool:
      type: object
      required: [function]
      properties:
        type: {const: function}
        function:
          type: object
          required: [name]
          properties:
            name: &tool_name {type: string, minLength: 1, maxLength: 256}
            description: *string
            parameters: &parameters {type: object, description: A JSON Schema}
            strict: &strict {type: boolean, description: Holds every call to the schema}
    ChatToolName:
      type: object
      required: [function]
      properties:
        function:
          type: object
          required: [name]
          properties:
            name: *string
    ChatToolCall:
      type: object
      required: [id, type, function]
      properties:
        id: *string
        type: {const: function}
        function:
          type: object
          required: [name, arguments]
          properties:
            name: *string
            arguments: &arguments {type: string, description: JSON text}
    ChatRequest:
      allOf:
        - $ref: '#/components/schemas/Conversation'
        - $ref: '#/components/schemas/CompletionOptions'
      required: [messages]
      properties:
        max_completion_tokens: &limit
          type: integer
          minimum: 1
          description: Clamped to the context
        max_tokens: *limit
        max_new_tokens: *limit
        logprobs: *boolean
        top_logprobs: &top_logprobs {type: integer, minimum: 0, maximum: 20}
        include_reasoning: {type: boolean, default: true}
        separate_reasoning:
          type: boolean
          default: true
          description: If false, the thought stays in `content`.
    CompletionRequest:
      allOf:
        - $ref: '#/components/schemas/CompletionOptions'
      required: [prompt]
      properties:
        model: *model
        prompt:
          description: A text or its token ids, or a list of either
          anyOf:
            - *string
            - *token_ids
            - {type: array, maxItems: 1024, items: {anyOf: [*string, *token_ids]}}
        max_tokens: &text_limit {type: integer, minimum: 0, default: 16}
        max_completion_tokens: *text_limit
        max_new_tokens: *text_limit
        logprobs: *top_logprobs
        echo: {type: boolean, description: 'Repeats the prompt, and with `logprobs` scores it'}
        add_special_tokens: {type: boolean, default: true}
    TokenizeRequest:
      description: Has `prompt` or `messages`
      allOf:
        - $ref: '#/components/schemas/Conversation'
      properties:
        prompt: *string
        return_token_strs: *boolean

    ChatCompletion:
      type: object
      required: [id, object, created, model, choices, usage]
      properties:
        id: *string
        object: {const: chat.completion}
        created: &time {type: integer, description: Seconds since 1970}
        model: *string
        system_fingerprint: *string
        choices:
          type: array
          items:
            type: object
            required: [index, message, logprobs, finish_reason]
            properties:
              index: *count
              message:
                type: object
                required: [role, content]
                properties:
                  role: {const: assistant}
                  content: *maybe_string
                  reasoning_content: *string
                  reasoning: &reasoning {type: string, description: Repeats `reasoning_content`}
                  tool_calls: {type: array, items: {$ref: '#/components/schemas/ChatToolCall'}}
              logprobs: {$ref: '#/components/schemas/ChatLogprobs'}
              finish_reason: {enum: [stop, length, tool_calls]}
              stop_reason: &stop_reason
                type: [string, integer, 'null']
                description: The request's stop string or token, if one ended the answer
              token_ids: *token_ids
        prompt_token_ids: *token_ids
        prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        usage: {$ref: '#/components/schemas/Usage'}
    ChatChunk:
      type: object
      required: [id, object, created, model, choices]
      properties:
        id: *string
        object: {const: chat.completion.chunk}
        created: *time
        model: *string
        system_fingerprint: *string
        choices:
          type: array
          items:
            type: object
            required: [index, delta, logprobs, finish_reason]
            properties:
              index: *count
              delta:
                type: object
                properties:
                  role: {const: assistant}
                  content: *string
                  reasoning_content: *string
                  reasoning: *reasoning
                  tool_calls:
                    type: array
                    items:
                      type: object
                      required: [index, function]
                      properties:
                        index: *count
                        id: *string
                        type: {const: function}
                        function:
                          type: object
                          properties:
                            name: *string
                            arguments: *string
              logprobs: {$ref: '#/components/schemas/ChatLogprobs'}
              finish_reason: {enum: [stop, length, tool_calls, null]}
              stop_reason: *stop_reason
              token_ids: *token_ids
        prompt_token_ids: *token_ids
        usage: &maybe_usage
          oneOf: [{$ref: '#/components/schemas/Usage'}, {type: 'null'}]
    Completion:
      type: object
      description: A whole answer, or a chunk of a stream
      required: [id, object, created, model, choices]
      properties:
        id: *string
        object: {const: text_completion}
        created: *time
        model: *string
        system_fingerprint: *string
        choices:
          type: array
          items:
            type: object
            required: [index, text, logprobs, finish_reason]
            properties:
              index: *count
              text: *string
              logprobs:
                type: [object, 'null']
                required: [tokens, token_logprobs, top_logprobs, text_offset]
                properties:
                  tokens: *strings
                  token_logprobs: {type: array, items: {type: [number, 'null']}}
                  top_logprobs:
                    type: array
                    items: {type: [object, 'null'], additionalProperties: &number {type: number}}
                  text_offset: {type: array, items: *count}
              finish_reason: {enum: [stop, length, null]}
              stop_reason: *stop_reason
              token_ids: *token_ids
              prompt_token_ids: *token_ids
              prompt_logprobs: {$ref: '#/components/schemas/PromptLogprobs'}
        usage: *maybe_usage
    ChatLogprobs:
      type: [object, 'null']
      required: [content]
      properties:
        content: {$ref: '#/components/schemas/TokenLogprobs'}
        refusal: {type: 'null'}
    TokenLogprobs:
      type: array
      description: The model's own, before penalties, masks and temperature
      items:
        type: object
        required: [token, logprob, bytes, top_logprobs]
        properties:
          token: *string
          logprob: *number
          bytes: &bytes {type: array, items: {type: integer}}
          top_logprobs:
            type: array
            items:
              type: object
              required: [token, logprob, bytes]
              properties:
                token: *string
                logprob: *number
                bytes: *bytes
    PromptLogprobs:
      type: array
      description: Null for the first token. Each later entry is by token id, the prompt's first.
      items:
        type: [object, 'null']
        additionalProperties:
          type: object
          required: [logprob, rank, decoded_token]
          properties:
            logprob: *number
            rank: *count
            decoded_token: *string
    Usage:
      type: object
      required: [prompt_tokens, completion_tokens, total_tokens]
      properties:
        prompt_tokens: *count
        completion_tokens: *count
        total_tokens: *count
        prompt_tokens_details:
          type: object
          properties:
            cached_tokens: *count
        completion_tokens_details: &reasoning_tokens
          type: object
          properties:
            reasoning_tokens: *count
    Error:
      type: object
      required: [error]
      properties:
        error: {$ref: '#/components/schemas/ErrorDetails'}
    ErrorDetails:
      type: object
      required: [message, type, param, code]
      properties:
        message: *string
        type: *string
        param: {type: [string, 'null'], description: The field that is at fault}
        code: {type: [string, 'null'], examples: [context_length_exceeded, model_not_found]}

    # The Responses API

    ResponseInput:
      type: object
      required: [input]
      properties:
        model: *model
        instructions: {type: string, description: A system message before the input}
        input: {type: [string, array], items: {$ref: '#/components/schemas/InputItem'}}
        tools: &response_tools
          type: array
          description: A hosted or built-in tool is a 400.
          maxItems: 512
          items:
            oneOf:
              - $ref: '#/components/schemas/FunctionTool'
              - $ref: '#/components/schemas/CustomTool'
              - $ref: '#/components/schemas/NamespaceTool'
        tool_choice: {$ref: '#/components/schemas/ResponseToolChoice'}
        parallel_tool_calls: {type: boolean, default: true}
        truncation:
          enum: [auto, disabled]
          description: With `auto`, the oldest turns of too long an input are dropped.
        chat_template_kwargs: *variables
        continue_final_message: *boolean
        reasoning:
          type: object
          properties:
            effort: {$ref: '#/components/schemas/ReasoningEffort'}
        reasoning_effort: {$ref: '#/components/schemas/ReasoningEffort'}
    ResponseRequest:
      description: '`previous_response_id`, `conversation` and `background` are a 400.'
      allOf:
        - $ref: '#/components/schemas/ResponseInput'
        - $ref: '#/components/schemas/Sampling'
      properties:
        max_output_tokens: *limit
        max_completion_tokens: *limit
        max_tokens: *limit
        allowed_token_ids: *token_ids
        bad_words: *strings
        include_reasoning: {type: boolean, default: true}
        stop: {$ref: '#/components/schemas/Stops'}
        include_stop_str_in_output: *boolean
        skip_special_tokens: {type: boolean, default: true}
        text: {$ref: '#/components/schemas/ResponseText'}
        response_format: {$ref: '#/components/schemas/ResponseFormat'}
        structured_outputs: {$ref: '#/components/schemas/StructuredOutputs'}
        reasoning:
          type: object
          properties:
            summary: &summary
              enum: [auto, concise, detailed, none]
              description: Puts the whole thought in the item's `summary`
            generate_summary: *summary
        include:
          type: array
          items: *string
          examples: [[reasoning.encrypted_content, message.output_text.logprobs]]
        top_logprobs: *top_logprobs
        store: {type: boolean, description: No effect. The response says that it is false.}
        metadata: *labels
        user: *label
        safety_identifier: *label
        prompt_cache_key: *label
        service_tier: *label
        stream_options: *labels
        max_tool_calls: {type: integer, minimum: 0, description: No effect}
    ResponseText:
      type: object
      properties:
        verbosity: *label
        format:
          type: object
          required: [type]
          properties:
            type: {enum: [text, json_object, json_schema]}
            schema: *parameters
            name: *label
            description: *label
            strict: *always_strict
    InputItem:
      description: An item of an earlier response's `output` can be sent as it is.
      oneOf:
        - title: Message
          type: object
          required: [role]
          properties:
            type: {const: message}
            role: {enum: [user, assistant, system, developer]}
            content: {$ref: '#/components/schemas/InputText'}
        - title: Thought
          type: object
          required: [type]
          properties:
            type: {const: reasoning}
            encrypted_content: *string
            content: {$ref: '#/components/schemas/InputText'}
            summary: {$ref: '#/components/schemas/InputText'}
        - title: Call of a function
          type: object
          required: [type, call_id, name, arguments]
          properties:
            type: {const: function_call}
            call_id: *string
            name: *string
            namespace: *string
            arguments: *arguments
        - title: Call of a custom tool
          type: object
          required: [type, call_id, name, input]
          properties:
            type: {const: custom_tool_call}
            call_id: *string
            name: *string
            namespace: *string
            input: *string
        - title: Result of a call
          type: object
          required: [type, call_id]
          properties:
            type: {enum: [function_call_output, custom_tool_call_output]}
            call_id: *string
            output: {$ref: '#/components/schemas/InputText'}
        - title: More tools
          type: object
          required: [type]
          properties:
            type: {const: additional_tools}
            tools: {type: array, description: As in the request's `tools`}
    InputText:
      description: >-
        An image, audio or a file is a 400. In a call's result, the model gets a notice instead.
      type: [string, array]
      items:
        type: object
        required: [type]
        properties:
          type: {type: string, examples: [input_text, output_text, reasoning_text, summary_text]}
          text: *string
    FunctionTool:
      type: object
      required: [type, name]
      properties:
        type: {const: function}
        name: *tool_name
        description: *maybe_string
        parameters: {type: [object, 'null'], description: A JSON Schema}
        strict:
          type: [boolean, 'null']
          description: If absent, calls follow as much of the schema as token masks can enforce.
    CustomTool:
      type: object
      description: A tool that takes text instead of JSON
      required: [type, name]
      properties:
        type: {const: custom}
        name: *tool_name
        description: *string
        format:
          type: object
          required: [type]
          properties:
            type: {enum: [text, grammar]}
            syntax: {enum: [lark, regex]}
            definition: *string
    NamespaceTool:
      type: object
      required: [type, name, tools]
      properties:
        type: {const: namespace}
        name: *string
        description: *string
        tools:
          type: array
          items:
            oneOf:
              - $ref: '#/components/schemas/FunctionTool'
              - $ref: '#/components/schemas/CustomTool'
    ResponseToolChoice:
      oneOf:
        - *tool_mode
        - $ref: '#/components/schemas/ResponseToolName'
        - type: object
          required: [type, tools]
          properties:
            type: {const: allowed_tools}
            mode: {enum: [auto, required]}
            tools: {type: array, items: {$ref: '#/components/schemas/ResponseToolName'}}
    ResponseToolName:
      type: object
      required: [type, name]
      properties:
        type: {enum: [function, custom]}
        name: *string
        namespace: *string

    Response:
      type: object
      description: The members from `model` on repeat the request.
      required: [object, status, output, error]
      properties:
        id: *string
        object: {const: response}
        created_at: *time
        completed_at: {type: 'null'}
        status: {enum: [in_progress, completed, incomplete, failed]}
        error:
          type: [object, 'null']
          required: [code, message]
          properties:
            code: {enum: [server_error, rate_limit_exceeded, invalid_prompt]}
            message: *string
        incomplete_details:
          type: [object, 'null']
          properties:
            reason: {const: max_output_tokens}
        output: {type: array, items: {$ref: '#/components/schemas/OutputItem'}}
        usage:
          type: [object, 'null']
          required: [input_tokens, output_tokens, total_tokens]
          properties:
            input_tokens: *count
            input_tokens_details:
              type: object
              properties:
                cached_tokens: *count
                cache_write_tokens: *count
            output_tokens: *count
            output_tokens_details: *reasoning_tokens
            total_tokens: *count
        model: *string
        instructions: *maybe_string
        tools: *response_tools
        tool_choice: {$ref: '#/components/schemas/ResponseToolChoice'}
        parallel_tool_calls: *boolean
        max_output_tokens: &maybe_integer {type: [integer, 'null']}
        max_tool_calls: *maybe_integer
        top_logprobs: *count
        temperature: *number
        top_p: *number
        presence_penalty: *number
        frequency_penalty: *number
        truncation: {enum: [auto, disabled]}
        text: {$ref: '#/components/schemas/ResponseText'}
        reasoning:
          type: object
          properties:
            effort: *maybe_string
            summary: *maybe_string
        metadata: *object
        user: *maybe_string
        safety_identifier: *maybe_string
        prompt_cache_key: *maybe_string
        store: {const: false}
        background: {const: false}
        previous_response_id: {type: 'null'}
        service_tier: {const: default}
    OutputItem:
      oneOf:
        - title: Message
          type: object
          required: [id, type, status, role, content]
          properties:
            id: *string
            type: {const: message}
            status: &item_status {enum: [in_progress, completed, incomplete]}
            role: {const: assistant}
            content: &parts {type: array, items: {$ref: '#/components/schemas/OutputPart'}}
        - title: Thought
          type: object
          required: [id, type, status, summary, content]
          properties:
            id: *string
            type: {const: reasoning}
            status: *item_status
            summary: *parts
            content: *parts
            encrypted_content: {type: string, description: 'Only encoded, not encrypted'}
        - title: Call of a function
          type: object
          required: [id, type, status, call_id, name, arguments]
          properties:
            id: *string
            type: {const: function_call}
            status: *item_status
            call_id: *string
            name: *string
            namespace: *string
            arguments: *arguments
        - title: Call of a custom tool
          type: object
          required: [id, type, status, call_id, name, input]
          properties:
            id: *string
            type: {const: custom_tool_call}
            status: *item_status
            call_id: *string
            name: *string
            namespace: *string
            input: *string
    OutputPart:
      type: object
      required: [type, text]
      properties:
        type: {enum: [output_text, reasoning_text, summary_text]}
        text: *string
        annotations: {type: array, maxItems: 0}
        logprobs: {$ref: '#/components/schemas/TokenLogprobs'}
    ResponseEvent:
      description: Each event's name is its `type`.
      oneOf:
        - title: The response begins or ends
          type: object
          required: [type, response]
          properties:
            type:
              enum:
                - response.created
                - response.in_progress
                - response.completed
                - response.incomplete
                - response.failed
            sequence_number: *count
            response: {$ref: '#/components/schemas/Response'}
        - title: An item begins or ends
          type: object
          required: [type, sequence_number, output_index, item]
          properties:
            type: {enum: [response.output_item.added, response.output_item.done]}
            sequence_number: *count
            output_index: *count
            item: {$ref: '#/components/schemas/OutputItem'}
        - title: A part begins or ends
          type: object
          required: [type, sequence_number, item_id, output_index, part]
          properties:
            type:
              enum:
                - response.content_part.added
                - response.content_part.done
                - response.reasoning_summary_part.added
                - response.reasoning_summary_part.done
            sequence_number: *count
            item_id: *string
            output_index: *count
            content_index: *count
            summary_index: *count
            part: {$ref: '#/components/schemas/OutputPart'}
        - title: A text grows
          type: object
          required: [type, sequence_number, item_id, output_index, delta]
          properties:
            type:
              enum:
                - response.output_text.delta
                - response.reasoning_text.delta
                - response.reasoning_summary_text.delta
                - response.function_call_arguments.delta
                - response.custom_tool_call_input.delta
            sequence_number: *count
            item_id: *string
            output_index: *count
            content_index: *count
            summary_index: *count
            delta: *string
            logprobs: {$ref: '#/components/schemas/TokenLogprobs'}
        - title: A text is whole
          type: object
          required: [type, sequence_number, item_id, output_index]
          properties:
            type:
              enum:
                - response.output_text.done
                - response.reasoning_text.done
                - response.reasoning_summary_text.done
                - response.function_call_arguments.done
                - response.custom_tool_call_input.done
            sequence_number: *count
            item_id: *string
            output_index: *count
            content_index: *count
            summary_index: *count
            text: *string
            arguments: *arguments
            input: *string
            logprobs: {$ref: '#/components/schemas/TokenLogprobs'}
        - title: The answer has failed
          type: object
          required: [type, code, param, message, error]
          properties:
            type: {const: error}
            sequence_number: *count
            code: *maybe_string
            param: *maybe_string
            message: *string
            error: {$ref: '#/components/schemas/ErrorDetails'}

    # The Messages API

    MessageInput:
      type: object
      required: [messages]
      properties:
        model: *model
        system: {type: [string, array], items: {$ref: '#/components/schemas/TextBlock'}}
        messages:
          type: array
          description: A last message from the assistant is continued.
          minItems: 1
          items:
            type: object
            required: [role, content]
            properties:
              role: {enum: [user, assistant, system]}
              clear_at:
                type: string
                description: With `next_user_message`, a system message is left out from then on.
              content: {type: [string, array], items: {$ref: '#/components/schemas/InputBlock'}}
        tools:
          type: array
          maxItems: 512
          items:
            type: object
            required: [name, input_schema]
            properties:
              type: {const: custom}
              name: *tool_name
              description: *string
              input_schema: *parameters
              input_examples: {type: array, description: Added to the description}
              strict: *strict
              defer_loading: {type: boolean, description: Hides the tool until it is named}
              cache_control: &cache_control
                type: object
                description: No effect, since every prompt is cached
        tool_choice:
          type: object
          required: [type]
          properties:
            type: {enum: [auto, any, tool, none]}
            name: *string
            disable_parallel_tool_use: *boolean
        thinking:
          type: object
          required: [type]
          properties:
            type: {enum: [enabled, adaptive, between_tools, disabled]}
            budget_tokens:
              type: integer
              minimum: 0
              description: Stands for an effort. It is not a limit.
            display: {type: string, description: 'With `omitted`, the signature has the thought.'}
        output_config:
          type: object
          properties:
            effort: {enum: [low, medium, high, xhigh, max]}
            format: {$ref: '#/components/schemas/MessageFormat'}
        output_format: {$ref: '#/components/schemas/MessageFormat'}
        chat_template_kwargs: *variables
        cache_control: *cache_control
        context_management: *labels
    MessageRequest:
      description: '`thread`, `compaction`, `container` and `mcp_servers` are a 400.'
      allOf:
        - $ref: '#/components/schemas/MessageInput'
        - $ref: '#/components/schemas/Sampling'
      required: [max_tokens]
      properties:
        max_tokens: {type: integer, minimum: 0, description: Clamped to the context}
        stop_sequences: {$ref: '#/components/schemas/Stops'}
        metadata: *labels
        service_tier: *label
    MessageFormat:
      type: object
      required: [type, schema]
      properties:
        type: {const: json_schema}
        schema: *parameters
    InputBlock:
      description: An image, a PDF or a server tool's block is a 400.
      oneOf:
        - $ref: '#/components/schemas/TextBlock'
        - $ref: '#/components/schemas/ThinkingBlock'
        - $ref: '#/components/schemas/ToolUseBlock'
        - title: Result of a call
          type: object
          required: [type, tool_use_id]
          properties:
            type: {const: tool_result}
            tool_use_id: *string
            content:
              type: [string, array]
              items:
                type: object
                description: A text, a document or a search's result, as above; or a tool to show
                required: [type]
                properties:
                  type: {enum: [text, document, search_result, tool_reference]}
                  tool_name: *string
            is_error: *boolean
            status: {type: string, description: '`failed` is the same as `is_error`.'}
        - title: Document
          type: object
          required: [type, source]
          properties:
            type: {const: document}
            title: *string
            context: *string
            source:
              type: object
              required: [type]
              properties:
                type: {enum: [text, content]}
                data: *string
                content: {type: [string, array], items: {$ref: '#/components/schemas/TextBlock'}}
        - title: Result of a search
          type: object
          required: [type]
          properties:
            type: {const: search_result}
            title: *string
            source: *string
            content: {type: [string, array], items: {$ref: '#/components/schemas/TextBlock'}}
        - title: A change to the tools, in a system message
          type: object
          required: [type, tool]
          properties:
            type: {enum: [tool_addition, tool_removal]}
            tool:
              type: object
              required: [type, name]
              properties:
                type: {const: tool_reference}
                name: *string
        - title: Another server's thought, which is passed over
          type: object
          required: [type]
          properties:
            type: {const: redacted_thinking}
    TextBlock:
      type: object
      required: [type, text]
      properties:
        type: {const: text}
        text: *string
    ThinkingBlock:
      type: object
      required: [type, thinking]
      properties:
        type: {const: thinking}
        thinking: *string
        signature: {type: string, description: Never checked}
    ToolUseBlock:
      type: object
      required: [type, id, name, input]
      properties:
        type: {const: tool_use}
        id: *string
        name: *string
        input: *object

    Message:
      type: object
      required: [id, type, role, model, content, stop_reason, stop_sequence, usage]
      properties:
        id: *string
        type: {const: message}
        role: {const: assistant}
        model: *string
        content: {type: array, items: {$ref: '#/components/schemas/OutputBlock'}}
        stop_reason: &message_stop
          enum: [end_turn, tool_use, stop_sequence, max_tokens, model_context_window_exceeded, null]
        stop_sequence: *maybe_string
        usage: {$ref: '#/components/schemas/MessageUsage'}
    OutputBlock:
      oneOf:
        - $ref: '#/components/schemas/TextBlock'
        - $ref: '#/components/schemas/ThinkingBlock'
        - $ref: '#/components/schemas/ToolUseBlock'
    MessageUsage:
      type: object
      required: [input_tokens, output_tokens]
      properties:
        input_tokens: *count
        output_tokens: *count
        cache_creation_input_tokens: *count
        cache_read_input_tokens: *count
        output_tokens_details:
          type: object
          properties:
            thinking_tokens: *count
    MessageEvent:
      description: Each event's name is its `type`.
      oneOf:
        - type: object
          required: [type, message]
          properties:
            type: {const: message_start}
            message: {$ref: '#/components/schemas/Message'}
        - type: object
          required: [type, index, content_block]
          properties:
            type: {const: content_block_start}
            index: *count
            content_block: {$ref: '#/components/schemas/OutputBlock'}
        - type: object
          required: [type, index, delta]
          properties:
            type: {const: content_block_delta}
            index: *count
            delta:
              type: object
              required: [type]
              properties:
                type: {enum: [text_delta, thinking_delta, signature_delta, input_json_delta]}
                text: *string
                thinking: *string
                signature: *string
                partial_json: *string
        - type: object
          required: [type, index]
          properties:
            type: {const: content_block_stop}
            index: *count
        - type: object
          required: [type, delta, usage]
          properties:
            type: {const: message_delta}
            delta:
              type: object
              required: [stop_reason, stop_sequence]
              properties:
                stop_reason: *message_stop
                stop_sequence: *maybe_string
            usage: {$ref: '#/components/schemas/MessageUsage'}
        - type: object
          required: [type]
          properties:
            type: {enum: [message_stop, ping]}
        - $ref: '#/components/schemas/MessageError'
    MessageError:
      type: object
      required: [type, error, request_id]
      properties:
        type: {const: error}
        error:
          type: object
          required: [type, message]
          properties:
            type: {type: string, examples: [invalid_request_error, overloaded_error]}
            message: *string
            details:
              type: object
              properties:
                error_code: *string
        request_id: *string

    # Retrieval

    RetrievalOptions:
      type: object
      description: Too long an input is a 400, unless one of these asks for truncation.
      properties:
        model: *model
        truncate_prompt_tokens:
          type: integer
          minimum: -1
          description: Keeps so many tokens, or with -1 as many as the context holds
        truncate:
          oneOf: [*boolean, {enum: [NONE, START, END]}]
        truncation: *boolean
        truncation_side: *side
        truncation_direction: *side
        use_activation: &activation
          type: boolean
          description: Whether a vector is normalised, or a score goes through its activation
        activation: *activation
        prompt_name: {type: string, description: One of the prompts in the checkpoint}
        input_type: {type: string, examples: [query, document]}
        cache_salt: *cache_salt
        priority: *priority
        user: *label
    PairOptions:
      allOf:
        - $ref: '#/components/schemas/RetrievalOptions'
      properties:
        raw_scores: {type: boolean, description: Gives logits}
        max_tokens_per_query: *count
        max_tokens_per_doc: *count
    Texts:
      type: [string, array]
      minItems: 1
      maxItems: 2048
      items:
        type: [string, object]
        properties:
          text: *string
    EmbeddingRequest:
      allOf:
        - $ref: '#/components/schemas/RetrievalOptions'
      required: [input]
      properties:
        input:
          description: A text or its token ids, or a list of either
          anyOf:
            - *string
            - *token_ids
            - {type: array, maxItems: 2048, items: {anyOf: [*string, *token_ids]}}
        encoding_format: {enum: [float, base64], default: float}
        dimensions: &dimensions {type: integer, minimum: 1, description: At most the model's own}
        output_dimension: *dimensions
        normalize: *boolean
        add_special_tokens: {type: boolean, default: true}
    RerankRequest:
      description: Has `documents`, or `texts` as for Text Embeddings Inference
      allOf:
        - $ref: '#/components/schemas/PairOptions'
      required: [query]
      properties:
        query: *string
        documents: {$ref: '#/components/schemas/Texts'}
        texts: {$ref: '#/components/schemas/Texts'}
        top_n: &top_n {type: integer, minimum: 0, description: 0 keeps all.}
        top_k: *top_n
        return_documents: {type: boolean, default: true, description: Beside `documents`}
        return_text: {type: boolean, default: false, description: Beside `texts`}
    ScoreRequest:
      description: >-
        Has one query, or one for each document. `text_1` and `data_1` are other names for
        `queries`. `text_2`, `data_2` and `items` are other names for `documents`.
      allOf:
        - $ref: '#/components/schemas/PairOptions'
      properties:
        queries: {$ref: '#/components/schemas/Texts'}
        text_1: {$ref: '#/components/schemas/Texts'}
        data_1: {$ref: '#/components/schemas/Texts'}
        documents: {$ref: '#/components/schemas/Texts'}
        text_2: {$ref: '#/components/schemas/Texts'}
        data_2: {$ref: '#/components/schemas/Texts'}
        items: {$ref: '#/components/schemas/Texts'}

    Embeddings:
      type: object
      required: [id, object, created, model, data, usage]
      properties:
        id: *string
        object: {const: list}
        created: *time
        model: *string
        data:
          type: array
          items:
            type: object
            required: [object, index, embedding]
            properties:
              object: {const: embedding}
              index: *count
              embedding:
                type: [array, string]
                description: Numbers, or the base64 of little-endian 32-bit floats
                items: *number
        usage: {$ref: '#/components/schemas/RetrievalUsage'}
    Ranking:
      type: object
      required: [id, object, created, model, results, usage]
      properties:
        id: *string
        object: {const: list}
        created: *time
        model: *string
        results:
          type: array
          items:
            type: object
            required: [index, relevance_score]
            properties:
              index: *count
              relevance_score: *number
              document:
                type: object
                properties:
                  text: *string
        usage: {$ref: '#/components/schemas/RetrievalUsage'}
    BareRanking:
      type: array
      items:
        type: object
        required: [index, score]
        properties:
          index: *count
          score: *number
          text: *string
    Scores:
      type: object
      required: [id, object, created, model, data, usage]
      properties:
        id: *string
        object: {const: list}
        created: *time
        model: *string
        data:
          type: array
          items:
            type: object
            required: [object, index, score]
            properties:
              object: {const: score}
              index: *count
              score: *number
        usage: {$ref: '#/components/schemas/RetrievalUsage'}
    RetrievalUsage:
      type: object
      required: [prompt_tokens, total_tokens]
      properties:
        prompt_tokens: *count
        total_tokens: *count

    # Models and status

    ModelList:
      type: object
      required: [data]
      properties:
        object: {const: list}
        data: {type: array, items: {$ref: '#/components/schemas/Model'}}
        has_more: {const: false}
        first_id: *maybe_string
        last_id: *maybe_string
    Model:
      type: object
      description: The members from `type` on are for Anthropic's clients.
      required: [id]
      properties:
        id: *string
        object: {const: model}
        created: *time
        owned_by: *string
        max_model_len: *count
        type: {const: model}
        display_name: *string
        created_at: *string
        max_input_tokens: *maybe_integer
        lifecycle: {const: active}
    WorkerStatus:
      type: object
      required: [state, load, incidents]
      properties:
        state:
          type: string
          examples: [loading, ready, stalled, restarting, set_aside, draining, failed]
        message: *string
        pid: *count
        version: *string
        wire_version: *count
        model: *maybe_string
        models: *strings
        commit: {type: string, description: Of a model from the hub}
        fingerprint: *maybe_string
        numerics: *maybe_string
        quantization: *maybe_string
        max_model_len: *maybe_integer
        endpoints: *strings
        continues:
          type: object
          description: How a router would continue another engine's streams
          properties:
            chat: &way {enum: [extends, regenerates, regenerates_if_repeatable]}
            completions: *way
        separates_tenants: *boolean
        stream_store: *count
        restarts: *count
        queue_timeouts: *count
        slowdown: {type: number, description: "1, or the factor of the slowest rank that is named slow"}
        speed:
          type: object
          description: For comparing workers. Absent until the ranks have loaded
          properties:
            hardware: *string
            relative_cost: {type: [number, "null"], description: Milliseconds for a step of one token}
        probe:
          type: object
          description: The check of the worker's values against a known answer
          properties:
            answer: *maybe_string
            class: *maybe_string
            passed: *count
            age_s: {type: [number, "null"]}
        load:
          type: object
          properties:
            running: *count
            waiting: *count
            prompt_tokens: *count
            kv_usage: *number
        ranks:
          type: array
          items:
            type: object
            properties:
              rank: *count
              pid: *maybe_integer
              device: *string
              gpu:
                type: object
                properties:
                  name: *string
                  uuid: *string
                  pci_address: *string
              step: *count
              layer: *maybe_integer
              phase: *string
              idle_s: *number
              slowdown: *number
              weights:
                type: object
                description: How far the rank has checked its weights. Absent until it has loaded some
                properties:
                  bytes: *count
                  passes: *count
                  age_s: *number
        transport: {type: string, description: Between several GPUs}
        transport_trials: {type: array, items: *object}
        incidents:
          type: array
          description: The last 16, oldest first
          items:
            type: object
            properties:
              time: *string
              reason: *string
              rank: *maybe_integer
              factor: {type: number, description: If the rank is slow or crawls}
              by_suspect: {type: boolean, description: Whether a suspect request explains it}
              message: *string
              gpus:
                type: array
                description: >-
                  What NVML knows of the named rank's GPU, or of every rank's. It is absent on a
                  CPU, and until NVML has answered or run out of time
                items:
                  type: object
                  properties:
                    rank: *count
                    uuid: *string
                    summary: *string
                    problem: *maybe_string
                    throttle_reasons: {type: [array, 'null'], items: *string}
                    sm_clock_mhz: *maybe_integer
                    max_sm_clock_mhz: *maybe_integer
                    memory_clock_mhz: *maybe_integer
                    temperature_c: *maybe_integer
                    ecc_corrected: *maybe_integer
                    ecc_uncorrected: *maybe_integer
                    remapped_rows: *maybe_integer
                    remap_pending: {type: [boolean, 'null']}
                    remap_failed: {type: [boolean, 'null']}
                    xids:
                      type: [array, 'null']
                      items:
                        type: object
                        properties:
                          xid: *count
                          time: *string
    RouterStatus:
      type: object
      required: [state, queued, in_flight, workers, waiting]
      properties:
        state: {enum: [ready, unready, draining]}
        pid: *count
        version: *string
        queued: *count
        in_flight: *count
        moves:
          type: object
          description: Requests that have left a worker which was slow, or which kept them queued
          properties:
            slow: *count
            queued: *count
        queue_timeouts: *count
        workers:
          type: array
          items:
            type: object
            properties:
              url: *string
              routable: *boolean
              suspected: *boolean
              in_flight: *count
              warmth: *number
              slowdown: *number
              state: *string
              message: *maybe_string
              engine: *maybe_string
              role: *maybe_string
              numerics: *maybe_string
              models: *strings
              status:
                description: The worker's last known status
                oneOf: [{$ref: '#/components/schemas/WorkerStatus'}, {type: 'null'}]
        waiting:
          type: array
          description: The requests in the queue, by what they wait for
          items:
            type: object
            properties:
              reason: *string
              message: *maybe_string
              count: *count
              resumes: *count
              longest_s: *number
              model: *maybe_string
              worker: *maybe_string
              fingerprint: *maybe_string
