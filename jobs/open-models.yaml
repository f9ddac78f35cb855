# MARBLES on the open text models of Chuang et al., arXiv 2501.17310. This sweep has never been run.
# The sizes are for 48 GB GPUs, as in ray-cluster.yaml. On 80 GB ones, halve the 4s and the 8.
# The meta-llama and mistralai models may be gated: accept their terms, and give the head HF_TOKEN.
# Llama 3.1 is the base model, as in the paper's table. It and any model with no chat template get the prompt as text.
# The paper's three LLaVA models need photographs; see docs/images.md.
questions: marbles
n: 1000
extract: always # the paper's protocol
max_tokens: 768 # with the prompt and the extraction step, this fits Vicuna 33B's context of 2,048

models:
  - {name: "vllm:mistralai/Mistral-7B-Instruct-v0.2", engine_args: {max_model_len: 2048}}
  - {name: "vllm:meta-llama/Llama-2-7b-chat-hf", engine_args: {max_model_len: 2048}}
  - {name: "vllm:meta-llama/Llama-2-13b-chat-hf", engine_args: {max_model_len: 2048}}
  - {name: "vllm:meta-llama/Llama-3.1-8B", engine_args: {max_model_len: 2048}}
  - {name: "vllm:lmsys/vicuna-7b-v1.5", engine_args: {max_model_len: 2048}}
  - {name: "vllm:lmsys/vicuna-13b-v1.5", engine_args: {max_model_len: 2048}}
  - name: vllm:lmsys/vicuna-33b-v1.3
    engine_args: {max_model_len: 2048, tensor_parallel_size: 2}
    start_timeout: 3600
  - name: vllm:mistralai/Mixtral-8x7B-Instruct-v0.1
    engine_args: {max_model_len: 2048, tensor_parallel_size: 4}
    start_timeout: 3600
  - name: vllm:meta-llama/Llama-2-70b-chat-hf
    engine_args: {max_model_len: 2048, tensor_parallel_size: 4}
    start_timeout: 3600
  - name: vllm:meta-llama/Llama-3.1-70B
    engine_args: {max_model_len: 2048, tensor_parallel_size: 4}
    start_timeout: 3600
  - name: vllm:mistralai/Mixtral-8x22B-Instruct-v0.1
    engine_args: {max_model_len: 2048, tensor_parallel_size: 8}
    start_timeout: 7200
