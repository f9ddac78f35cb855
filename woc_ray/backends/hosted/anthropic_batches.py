from woc_ray.backends.anthropic import AnthropicBatches  # noqa: F401  # TRANSITIONAL
