questions: columns.csv
seed: 3
max_tokens: 200
extract: always
models:
  - name: openai:x
    base_url: http://127.0.0.1:9/other/v1/
    self_hosted: false
    request_args: {reasoning_effort: low}
  - name: vllm:org/model
    engine_args: {dtype: float16, gpu_memory_utilization: 0.5}
variants:
  - name: paper
  - name: cool
    temperature: 0.5
    system: ""
    prompt: 'Answer as {"value": N} in {units}. {question}'
